"""These are the switch points between the filters. None can change a label, and no kernel is compiled with them.

Each comment gives the finding that set a value; the timings behind it were not recorded. Time a change with
scripts/benchmarks/sweep.py. The *work* of a row is k (d + 2), and crowding.py defines *crowding*.
"""

from kmrt.kernels.simd.cpu import HAS_INT8, HAS_VNNI

# Hamerly's wide kernel. Beyond this k, integer scores repay quantising the rows. Middling widths, under
# WIDE_COLUMNS_PER_CENTROID * k + WIDE_MIN_COLUMNS, are left to the narrow kernel.
WIDE_MAX_K = 20
WIDE_COLUMNS_PER_CENTROID, WIDE_MIN_COLUMNS = 4, 40

# Hamerly's narrow kernel is the quickest way to meet every centroid. Yinyang wins by its bounds, its gaps or its
# integer scores: soonest when rows keep bounds, and latest when they keep none and the centroids lie far apart.
NARROW_MAX_WORK_WITH_BOUNDS, NARROW_MAX_WORK, NARROW_MAX_WORK_UNCROWDED = 3000, 5000, 7000
NARROW_BEATS_TILES_COLUMNS = 64 if HAS_INT8 else 32  # below this it wins at any work, if every centroid must be met
NARROW_MAX_K = 8192  # beyond this, the centroids outgrow the second-level cache
NARROW_MAX_CROWDING = 12  # from this on, the gaps spare more than the narrow kernel gains
NARROW_INT16_MIN_WORK = 5000  # from this on, the int16 pass repays compiling it

# Yinyang's scores and gaps.
INTEGER_MIN_COLUMNS = 32
INT8_MAX_CROWDING = 8  # beyond this, the error of int8 hides the differences between neighbours
GAPS_MIN_CROWDING = 3  # beyond this, most groups are so far from a row's centroid that the row need not meet them
# Gaps cost as much as labelling k rows that have no bounds. Rows that have bounds gain less from them.
GAPS_ROWS_PER_CENTROID, GAPS_ROWS_PER_CENTROID_WITH_BOUNDS = 2, 32

# Integer scores are widened when refining their candidates costs more than their products save. These are rough cycles.
SHARE_SAVED_BY_BITS = {8: 0.25, 16: 0.5 if HAS_VNNI else 0.35}  # as a share of the cost of float32 products
CANDIDATE_CYCLES, CANDIDATE_CYCLES_PER_COLUMN = 80, 0.25
MAX_CREDIT_CYCLES = 2e6  # how much they may lose, or have in credit

# Yinyang's groups. Each costs every row some upkeep, while a larger one costs more to score, the more so with many
# columns. So there are about sqrt(k (d + GROUP_EXTRA_COLUMNS) / GROUP_UPKEEP_COLUMNS).
GROUP_EXTRA_COLUMNS, GROUP_UPKEEP_COLUMNS = 8, 16
MAX_GROUP_WITH_BOUNDS, MAX_GROUP = 1024, 256
GROUP_SQUARE_PER_CENTROID = 3  # with gaps and no bounds, a group holds about sqrt(3 k)
REGROUP_SHARES = 0.1, 0.9  # centroids that stand still are grouped apart if their share is between these

# Yinyang's chunks of rows. Many panels are fetched from afar once for each chunk, so a large k asks for more rows.
CHUNK_BYTES = 300_000  # the scaled rows stay in the second-level cache
CHUNK_CENTROIDS_PER_ROW, CHUNK_ROWS_FOR_LARGE_K, CHUNK_MAX_ROWS = 4, 512, 2048

# Equal centroids tie for every row. With fewer values than this, the ties cost less than looking for them.
MIN_CELLS_TO_DEDUPLICATE = 256
MAX_DISTINCT_SHARE = 0.75
