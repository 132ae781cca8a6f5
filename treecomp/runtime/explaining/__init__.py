"""The kinds of SHAP values, and what each needs besides a model's kernel."""
