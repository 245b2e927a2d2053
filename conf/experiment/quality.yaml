# @package _global_
# For fsr evaluate: eight distortions at five levels, and how well each quality measure predicts recognition errors.
study: quality
