"""What can be wrong, as one type for each problem. `report.problems` has the English for each.

A problem is said of the package in its `Cause`, if that names one. A field that holds another
release has its name and version, as in `torch 2.4.1`. A `cutoff` is the `Cutoffs.label` of the
setting that hides something, or empty.
"""
