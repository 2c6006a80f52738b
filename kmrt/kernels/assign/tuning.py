"""These are the switch points between the filters. None can change a label, and no kernel is compiled with them.

Each comment gives the finding that set a value, with the timings where they were recorded. Time a change with
scripts/benchmarks/sweep/. The *work* of a row is k (d + 2), and crowding.py defines *crowding*.
"""

from kmrt.kernels.simd.cpu import HAS_INT16, HAS_VNNI

# Up to this `plain_work`, meeting every centroid takes about 0.1 ms, and no longer than a filter's first labelling.
PLAIN_MAX_WORK = 1_500_000

# Hamerly's wide kernel. Beyond this k, integer scores repay quantising the rows. Middling widths, under
# WIDE_COLUMNS_PER_CENTROID * k + WIDE_MIN_COLUMNS, are left to the narrow kernel.
WIDE_MAX_K = 20
WIDE_COLUMNS_PER_CENTROID, WIDE_MIN_COLUMNS = 4, 40

# Hamerly's narrow kernel is the quickest way to meet every centroid. Yinyang wins by its bounds, its gaps or its
# integer scores: soonest when rows keep bounds, and latest when they keep none and the centroids lie far apart.
NARROW_MAX_WORK_WITH_BOUNDS, NARROW_MAX_WORK, NARROW_MAX_WORK_UNCROWDED = 3000, 5000, 7000
NARROW_BEATS_TILES_COLUMNS = 64 if HAS_INT16 else 32  # below this it wins at any work, if every centroid must be met
NARROW_MAX_K = 8192  # beyond this, the centroids outgrow the second-level cache
NARROW_MAX_CROWDING = 12  # from this on, the gaps spare more than the narrow kernel gains
NARROW_INT16_MIN_WORK = 5000  # from this on, the int16 pass repays compiling it

# The k-d tree: for each number of columns, the least k at which it wins. Here are its ns a row, and then the other
# filters', on one AVX2 core and uniform float32 rows, 10 to 100 to a cluster, with set-up included.
#   columns   with no bounds                                  with bounds, over the first 5 to 20 iterations
#    1        k = 2,000: 50, 175                              k = 500: 46, 26        k = 2,000: 44, 88
#    2        k = 500: 67, 66         k = 2,000: 66, 132      k = 2,000: 58, 60      k = 4,000: 70, 103
#    3        k = 1,000: 103, 144     k = 4,000: 121, 271     k = 4,000: 110, 120    k = 8,000: 117, 161
#    5        k = 1,000: 221, 191     k = 2,000: 255, 301     k = 8,000: 297, 265    k = 16,000: 333, 963
#    6        k = 4,000: 419, 520     k = 8,000: 511, 1020    k = 8,000: 474, 526    k = 16,000: 504, 935
#    8        k = 4,000: 835, 630     k = 16,000: 1162, 3974  k = 8,000: 975, 937    k = 32,000: 1500, 4076
#   10        k = 32,000: 2817, 9635                          k = 32,000: 3104, 7140
# Against meeting every centroid, it takes 31 us for 121 in 12 columns at k = 262,144, but 244 for 141 in 16. Bounds
# gain as a fit settles, so they are given the benefit of a tie. So is the narrow kernel, which is quicker to set up.
TREE_MIN_K = {1: 1700, 2: 1300, 3: 1100, 4: 2000, 5: 2000, 6: 4000, 7: 8000, 8: 16_000}
TREE_MIN_K_WITH_BOUNDS = {1: 2000, 2: 4000, 3: 8000, 4: 12_000, 5: 12_000, 6: 12_000, 7: 16_000, 8: 24_000}
TREE_MIN_K_WIDER = {9: 32_000, 10: 32_000, 11: 130_000, 12: 260_000}  # with bounds or none
# From this k d on, rows are sorted by leaf. In 3 columns that takes 112 ns a row to 111 at k = 1,000, 176 to 166 at
# 16,000, and 664 to 279 at a million.
TREE_MIN_CELLS_TO_SORT = 50_000

# Yinyang's scores and gaps.
INTEGER_MIN_COLUMNS = 32
INT8_MAX_CROWDING = 8  # beyond this, the error of int8 hides the differences between neighbours
GAPS_MIN_CROWDING = 3  # beyond this, most groups are so far from a row's centroid that the row need not meet them
# Gaps are measured only for so many rows to a centroid, on one worker. They then take at most an eighth of the products
# of labelling those rows without them. Rows that have bounds gain less from them.
GAPS_ROWS_PER_CENTROID, GAPS_ROWS_PER_CENTROID_WITH_BOUNDS = 8, 32
# The table of gaps takes at most so many bytes, or so many times the scaled centroids. Past both, the groups grow.
GAPS_BYTES, GAPS_PER_COLUMN = 128 << 20, 4

# Integer scores are widened when refining their candidates costs more than their products save. These are rough cycles.
SHARE_SAVED_BY_BITS = {8: 0.25, 16: 0.5 if HAS_VNNI else 0.35}  # as a share of the cost of float32 products
CANDIDATE_CYCLES, CANDIDATE_CYCLES_PER_COLUMN = 80, 0.25
MAX_CREDIT_CYCLES = 2e6  # how much they may lose, or have in credit

# Scores of projections, for rows that keep no bounds: the bounds that they leave are too loose to carry over. A row's
# projection costs as much as 4 int8 scores for each of its columns, so it needs many centroids. Finding the basis costs
# about as much as 40 d^2 scores, and projecting the centroids as much as labelling 2 d rows. On one AVX2
# core, a row of passages384 at k = 8,192 takes 21 us for 28, and one of daisy104 at k = 16,384 takes 5.7 for 8.7.
PROJECTED_MIN_COLUMNS, PROJECTED_MAX_COLUMNS = 64, 2048  # beyond that, the proven error is a tenth of a distance
PROJECTED_CENTROIDS_PER_COLUMN, PROJECTED_ROWS_PER_COLUMN, PROJECTED_PAIRS_PER_SQUARE = 8, 16, 800
PROJECTED_MIN_WORK = 50_000_000_000  # n k d: half a second on one core, which repays compiling the kernel
PROJECTED_MAX_SHARE = 0.85  # of the time without projections, as the trial predicts it
SCORE_CYCLES = 1.4  # beside the dot product
CANDIDATES_PER_TRIAL_CANDIDATE = 2.5  # the trial knows the nearest centroid, and has no error of quantising
SHARE_MET_WITH_GAPS = 0.4  # of the centroids; DAISY descriptors meet 0.44 at k = 16,384

# Yinyang's groups. Each costs every row some upkeep, while a larger one costs more to score, the more so with many
# columns. So there are about sqrt(k (d + GROUP_EXTRA_COLUMNS) / GROUP_UPKEEP_COLUMNS).
GROUP_EXTRA_COLUMNS, GROUP_UPKEEP_COLUMNS = 8, 16
MAX_GROUP_WITH_BOUNDS, MAX_GROUP = 1024, 256
GROUP_SQUARE_PER_CENTROID = 3  # with gaps and no bounds, a group holds about sqrt(3 k)
# After these steps, the moving centroids are regrouped in so many tiers of drift, if that leaves the groups at most
# this share of their drift. On token embeddings, the first spares 10 to 30% of the scores, and the others a tenth more.
REGROUP_TIERS, REGROUP_MAX_DRIFT = {1: 1, 3: 4, 7: 4, 15: 4}, 0.8

# Yinyang's chunks of rows. Many panels are fetched from afar once for each chunk, so a large k asks for more rows.
CHUNK_BYTES = 300_000  # the scaled rows stay in the second-level cache
CHUNK_CENTROIDS_PER_ROW, CHUNK_ROWS_FOR_LARGE_K, CHUNK_MAX_ROWS = 4, 512, 2048

# Equal centroids tie for every row. With fewer values than this, the ties cost less than looking for them.
MIN_CELLS_TO_DEDUPLICATE = 256
MAX_DISTINCT_SHARE = 0.75
