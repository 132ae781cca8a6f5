"""The SHAP kernel gives exact path-dependent SHAP values (TreeSHAP), and interaction values.

A feature's SHAP value is an integral over t from 0 to 1. Let every feature be known with chance t, and let a
row take the branches of an unknown one in proportion to their covers. The integrand is the slope of the
tree's expected value in that one feature's chance.

Take a stump with the leaves 10 and 20, whose covers are 75% and 25%, and a row that goes to the second. Its
expected value is t * 20 + (1 - t) * 12.5. The slope is 7.5 at every t, and so is the SHAP value.

In general the integrand is a polynomial of a lower degree than a path has distinct features. So
Gauss-Legendre quadrature with half as many *points* is exact. One depth-first pass evaluates them all.
"""
