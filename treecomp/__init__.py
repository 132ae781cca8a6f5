"""Compile LightGBM and XGBoost models to native vector code."""

__version__ = "0.1.0"
