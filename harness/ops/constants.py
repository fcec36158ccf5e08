"""Numbers that an operator's plain form and its kernels share."""

EPSILON = 1e-5  # added to a variance before its root is taken
MOMENTUM = 0.1  # of BatchNorm's running statistics

# The temporal unit has a convolution for each dilation, then a max-pool, then a plain projection.
TAPS = 5
DILATIONS = (1, 2)
POOL_BRANCH = 2
PLAIN_BRANCH = 3
