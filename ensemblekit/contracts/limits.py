"""Sizes past which a job is refused before anything is allocated. docs/recipes.md lists them."""

MEMBERS = 5_000
CLASSES = 100_000
CATEGORIES = 1_000
RECIPE_BYTES = 1_000_000
PIXELS_PER_IMAGE = 80_000_000
DENSE_NUMBERS = 1_000_000_000
SAVED_TEST_OUTPUTS = 100_000_000

# Members' outputs on many rows are worked through in parts of about this size.
NUMBERS_AT_A_TIME = 10_000_000

# Fewer validation rows than this choose an epoch or fit a combiner mostly by luck.
TRUSTED_VALIDATION_ROWS = 100
