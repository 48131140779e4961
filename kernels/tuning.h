/* Every number that steers a choice of speed in plans, kernels and runs. None affects whether a result is right.
 *
 * Work is counted in lane operations: one cheap instruction on one element. Two cores do about a hundred in a
 * nanosecond. A product's cost is counted in multiply-adds at the best speed, which take about as long. */
#ifndef KERNELS_TUNING_H
#define KERNELS_TUNING_H

#include "support/text.h"

/* X(type, name, value, unit, reason) */
/* clang-format off */
#define TUNING(X) \
    /* ---- Sizes that are known only at run time ---- */ \
    X(int64_t, least_typical_size, 32, "elements", "a size that is small now may well grow") \
    X(int64_t, growth_before_replanning, 16, "times", "a plan's choices suit only sizes near its own") \
    X(int64_t, least_outgrown_size, 128, "elements", "among smaller sizes a new plan gains too little") \
    X(double, planning_work, 5e8, "lane operations", "making a plan, which is mostly the libraries' set-up") \
    X(double, planning_work_a_node, 1.5e6, "lane operations", "lowering one node") \
    X(double, compiling_work_a_nest, 5e9, "lane operations", "the C compiler's time for one nest") \
    X(int64_t, least_settled_runs, 3, "runs", "sizes that came fewer times may never come again") \
    \
    /* ---- Compiling ---- */ \
    X(double, work_worth_compiling, 2e7, "lane operations", "a smaller plan is compiled only once it runs again") \
    X(double, work_outlasting_a_compile, 4e9, "lane operations", "machine code arrives before such a run ends") \
    X(int, most_nests_of_a_family, 8, "nests", "a network has fewer sizes of one layer, so more mean a growing loop") \
    \
    /* ---- Threads ---- */ \
    X(double, serial_work, 3e5, "lane operations", "less does not repay waking another thread") \
    X(int, spins_before_yielding, 1000, "pauses", "a longer wait is long beside a call of the system") \
    X(int, spins_before_sleeping, 20000, "pauses and yields", "beside several milliseconds, waking late costs little") \
    X(int64_t, idle_sleep, 100000, "nanoseconds", "the others take a sleeper's blocks meanwhile") \
    X(int64_t, idle_prefetch_bytes, 2048, "bytes", "an idle thread looks for work again after fetching so much") \
    X(int64_t, most_idle_prefetch_bytes, 256 << 10, "bytes", "more might not stay in its cache until it is read") \
    X(int64_t, pieces_a_thread, 4, "pieces", "with so many, one more or less hardly matters") \
    X(int64_t, balanced_blocks_a_thread, 8, "blocks", "with so many, threads even out by taking each other's") \
    X(double, tolerated_imbalance, 1.06, "times an equal share", "other blocks would cost as much as they save") \
    X(double, least_balance_gain, 0.04, "of an equal share", "a smaller gain does not repay a less aligned block") \
    X(int64_t, least_balanced_granule, 8, "elements", "a finer block wastes lanes") \
    X(int64_t, most_balancing_cuts, 2, "pieces a block", "more along one axis alone would make slivers") \
    X(double, worst_imbalance, 1.25, "times an equal share", "idling is a sure loss, and thin blocks a likely one") \
    \
    /* ---- Memory ---- */ \
    X(double, resident_share, 0.6, "of L2", "so much stays in the cache while other data goes by") \
    X(size_t, small_page_reach, 8 << 20, "bytes", "a core remembers the addresses of so much on small pages") \
    X(size_t, least_reserved_bytes, 64 << 10, "bytes", "a smaller block is not worth a place on a huge page") \
    X(int64_t, least_run_bytes, 256, "bytes", "shorter runs of adjacent elements waste cache lines and prefetches") \
    X(int64_t, largest_padded_tile_bytes, 16 << 20, "bytes", "constant strides are not worth more scratch") \
    X(double, region_slack, 64, "times", "a device may move a whole region for the sake of one value in it") \
    X(double, size_classes_an_octave, 4, "classes", "a region then grows by less than a fifth after its first value") \
    X(double, idle_bytes, 4 << 20, "bytes", "so much may wait in memory for the sake of fusion or of locality") \
    X(double, least_held_ratio, 2, "times a value", "to free less, storing the value is not worth its traffic") \
    X(double, least_reordering_gain, 2, "times less memory", "to save less, keep values near their consumers") \
    \
    /* ---- Reductions and scatters ---- */ \
    X(int64_t, longest_unrolled_reduction, 4, "elements", "as pointwise ops it fuses with its consumers") \
    X(double, least_split_volume, 1 << 16, "elements", "a shorter reduction does not repay a second thread") \
    X(double, least_part_volume, 256, "elements", "a shorter part does not repay storing its result") \
    X(int64_t, parts_a_thread, 16, "parts", "threads that finish early can take some") \
    X(int64_t, part_granule, 64, "elements", "parts start on whole vectors and cache lines") \
    X(int64_t, row_outputs_a_thread, 1024, "results", "with fewer of one row, a thread reads memory in short runs") \
    X(int64_t, scatter_reuse, 8, "updates an element", "fewer do not repay a target for each thread") \
    X(int64_t, long_row_vectors, 8, "vectors", "from here, one running sum would wait for its own latency") \
    X(int64_t, interleaved_rows, 4, "rows", "so many rows at once hide most of that latency already") \
    X(int, partial_vectors, 4, "vectors", "so many running sums along a long row hide that latency") \
    X(int, partial_vectors_among_rows, 2, "vectors", "beside other rows, fewer do") \
    \
    /* ---- Storing or recomputing ---- */ \
    X(int, cheap_cost, 4, "operations and loads", "recomputing so little beats a store and a load") \
    X(int, cheap_cost_without_memory, 12, "operations and loads", "the same where no load misses the cache") \
    X(double, tiny_volume, 256, "elements", "such a tensor costs more in calls than in arithmetic") \
    X(double, negligible_recomputation, 1.25, "times the volume", "such as the overlap at a stencil's edges") \
    X(double, mild_recomputation, 4, "times the volume", "up to here, whatever is cheap is recomputed") \
    X(double, heavy_recomputation, 64, "times the volume", "past this, even work without loads is stored") \
    X(double, broadcast_ratio, 4, "times", "an operand so much smaller stays in cache, and is next to free") \
    X(int, expansion_cost, 2, "operations", "so cheap an op on broadcasts is faster than loading its result") \
    X(int64_t, longest_jammed_loop, 4, "iterations", "a kernel runs these together, and shares their common work") \
    X(double, large_write_share, 0.125, "of a tensor", "around a smaller write, one pass over the whole is quicker") \
    X(double, saved_view_share, 0.5, "of a tensor", "up to here, a part that outlives a write is saved alone") \
    \
    /* ---- The work of a stage ---- */ \
    X(int, access_work, 3, "lane operations", "a load or store that moves in every loop") \
    X(int, indirect_access_work, 12, "lane operations", "one whose index comes from data") \
    X(int, streamed_weight_work, 2, "lane operations", "reading a packed weight's element for one row") \
    X(int, scan_slowdown, 8, "times", "a running sum uses one lane") \
    X(int, sort_slowdown, 64, "times", "a sort branches, and uses one lane") \
    X(int, foreign_element_work, 16, "lane operations", "a guess at what a foreign op does with each element") \
    \
    /* ---- Loops and branches ---- */ \
    X(int, slice_making_cost, 24, "operations", "a scan makes so cheap a slice in each step, rather than store all") \
    X(double, largest_lifted_copy_bytes, 1 << 18, "bytes", "a library packs a larger factor itself, and keeps that") \
    X(double, least_branch_work, 4096, "lane operations", "with less, computing both branches beats choosing one") \
    X(double, least_parted_iteration_work, 8000, "lane operations", "with less, a thread would mostly make calls") \
    X(double, least_parted_loop_work, 2e6, "lane operations", "a shorter scan does not repay a second lowering") \
    X(double, least_shared_iteration_work, 1e6, "lane operations", "less does not repay its trips between the cores") \
    X(double, most_unshared_iteration_work, 5e6, "lane operations", "more outweighs moving data between cores") \
    X(double, crossing_bytes_share, 0.25, "of the shared steps' bytes", "so much on one thread keeps the data moving") \
    X(int64_t, largest_selected_stack, 16, "elements", "so few are put together faster in registers than in memory") \
    X(double, repeated_block_bytes, 1 << 19, "bytes", "in a loop, few blocks stay with their threads' caches") \
    X(double, most_sequence_work_a_call, 2e4, "lane operations", "with more, joining a body's calls saves too little") \
    X(int, most_sequence_instructions, 1500, "instructions", "one function of more would compile too slowly") \
    X(int64_t, largest_local_bytes, 512, "bytes", "registers cannot hold a larger value anyway") \
    X(int64_t, chained_vectors, 8, "vectors", "so many running sums keep both multipliers busy") \
    X(int64_t, least_chained_terms, 4, "terms", "a shorter part of a sum takes longer to add up than it saves") \
    X(double, iteration_call_work, 1000, "lane operations", "what a call of a small body costs beyond its arithmetic") \
    \
    /* ---- Fusing stages into steps ---- */ \
    X(double, slice_share, 0.5, "of L2", "what one index of the shared axes touches must stay in cache") \
    X(double, few_slices, 64, "slices", "more already cut a producer that is too large for the cache finely enough") \
    X(double, minor_producer_share, 1.0 / 64, "of a step's work", "so small a stage is not worth a shared axis") \
    X(double, minor_producer_serial_share, 0.125, "of serial_work", "and costs little as a step of its own") \
    \
    /* ---- Blocks ---- */ \
    X(double, streaming_block_bytes, 1 << 17, "bytes", "with nothing to keep in cache, a block only repays its calls") \
    X(double, tiled_block_share, 0.6, "of L1", "tiles stay there from one nest to the next") \
    X(double, product_block_share, 2, "of L1", "a product gains more from longer calls than from that cache") \
    X(double, streaming_tiles_share, 1.2, "of L2", "tiles may spill a little if that saves passes over a factor") \
    X(double, minor_stage_share, 1.0 / 16, "of a step's work", "so small a stage has no say in the blocks") \
    X(int64_t, column_run_factor, 8, "times least_run_bytes", "a sum down columns reads a run from many rows") \
    X(double, little_reuse, 16, "iterations", "an access that more of them share is not what a nest waits for") \
    X(int64_t, register_reuse, 32, "iterations", "so many that share an operand let a kernel block registers") \
    X(int64_t, register_granule, 16, "rows", "kernels take rows in groups that divide this") \
    X(double, whole_axis_slack, 1.25, "times a block", "an axis hardly longer than a block is not cut") \
    X(double, block_slack, 1.5, "times", "a block may stray so far to cut evenly or to balance threads") \
    X(double, power_of_two_rounding, 1.4, "times", "about the square root of two, which rounds to the nearest power") \
    X(int64_t, transposed_block_vectors, 4, "vectors", "so many independent chains hide the latency of one") \
    X(double, transposed_tiles_gain, 1.1, "times", "the estimate is too rough to trust a smaller gain") \
    X(double, block_edge_cost, 0.25, "granules", "a block takes as long as if it were so much longer on each axis") \
    \
    /* ---- The cost of a nest ---- */ \
    X(double, nest_call_cost, 40, "vector instructions", "finding its pointers and calling it") \
    X(double, broadcast_load_cost, 0.5, "vector instructions", "it often folds into another instruction") \
    X(int64_t, longest_shuffled_stride, 4, "elements", "up to here, whole vectors are loaded and shuffled") \
    X(double, shuffled_access_cost, 2, "vector instructions", "for each vector that such an access spans") \
    X(double, transposed_access_cost, 8, "vector instructions", "a square that is transposed in registers") \
    X(double, lane_load_cost, 2, "vector instructions", "gathering one lane") \
    X(double, lane_store_cost, 3, "vector instructions", "scattering one lane") \
    X(double, crowded_store_slowdown, 4, "times", "scattering lanes that fall in one set of the cache") \
    X(double, register_sharing, 8, "iterations", "registers let at most so many share one load") \
    X(double, loop_tail_cost, 0.25, "vectors", "entering and leaving the vector loop") \
    X(double, lane_fold_cost, 10, "vector instructions", "folding a vector's lanes into one result") \
    \
    /* ---- Prefetching ---- */ \
    X(double, prefetching_share, 0.25, "of a step's work", "a shorter nest has no time to hide the others' loads") \
    X(double, fastest_prefetch, 8, "bytes an iteration", "more would make the nest itself wait for memory") \
    X(int64_t, largest_prefetch_bytes, 1 << 17, "bytes", "more would push this block out of the cache") \
    \
    /* ---- Products: their form ---- */ \
    X(double, least_call_run, 16, "rows or columns", "fewer to a call are slower than a copy that joins them") \
    X(double, least_repeated_run, 64, "columns or terms", "so many make a call worth repeating, to save a copy") \
    X(double, least_rows_for_rounding, 256, "rows", "they repay a pass that rounds the other factor to bfloat16") \
    X(int64_t, least_weight_bytes, 1 << 17, "bytes", "from here, a packed copy may replace its original") \
    X(int64_t, most_passing_pack_bytes, 8 << 20, "bytes", "a step's further packed copies are kept, to save memory") \
    X(double, least_rows_for_copy, 32, "rows", "they repay one copy of a small factor with adjacent columns") \
    X(double, least_split_depth, 2048, "terms", "a shorter sum is not worth sharing out between threads") \
    X(double, split_depth_a_column, 16, "terms", "with more columns, threads share those out instead") \
    X(double, partial_results_a_term, 2, "results", "more, over all threads, cost more to add up than is saved") \
    X(int64_t, least_vector_depth_a_thread, 32, "terms", "the same for a vector times a matrix") \
    X(int64_t, least_part_depth, 8, "terms", "a shorter part of a sum costs more to add up than to compute") \
    X(double, least_streamed_run_bytes, 16 << 10, "bytes", "a thread with less of each row streams it badly") \
    \
    /* ---- Products: their blocks ---- */ \
    X(double, cached_factor_bytes, 1 << 16, "bytes", "such a factor stays in cache from one block to the next") \
    X(double, large_factor_share, 0.4, "of L2", "a larger factor costs more to read again than the other does") \
    X(int64_t, least_rows_a_thread, 24, "rows", "fewer do not repay reading all of a factor that is not cached") \
    X(int64_t, least_block_rows, 32, "rows", "fewer reuse the second factor too little") \
    X(int64_t, streaming_block_rows, 96, "rows", "with fewer, a factor that is past the cache waits for memory") \
    X(int64_t, most_block_rows, 256, "rows", "more gain nothing, and push the panel out of the cache") \
    X(int64_t, self_blocking_rows, 512, "rows", "they repay a library that copies both factors on each call") \
    X(int64_t, self_blocking_columns, 1024, "columns", "they repay a library that copies both factors, too") \
    X(int64_t, panel_granule, 64, "columns", "the widest kernels take so many at once") \
    X(int64_t, least_panel_granules, 2, "granules", "a narrower panel reuses the first factor too little") \
    X(double, narrow_panel_share, 0.45, "of L2", "it leaves room for a short block of rows and its results") \
    X(int64_t, vector_panel_columns, 4096, "columns", "one row reuses nothing, and streams best in long runs") \
    X(double, panel_element_bytes, 8, "bytes", "a result and what its consumer makes of it") \
    X(double, least_prologue_expansion, 1.5, "times", "a factor so much larger than its sources is best never stored") \
    X(double, brief_product_work, 1 << 20, "lane operations", "below it, a kernel for a last panel never pays") \
    \
    /* ---- Products: what the implementations cost ---- */ \
    X(double, unpacked_factor_cost, 8, "multiply-adds an element", "reading or copying a factor as it lies") \
    X(double, loops_slowdown, 2, "times", "loops that must reload a factor from beyond the first cache") \
    X(double, longest_fused_sum, 4, "terms", "so short a sum waits for memory, and is best fused") \
    X(double, cached_by_loops_share, 0.5, "of L1", "loops multiply by such a factor at full speed") \
    X(double, most_streamed_rows, 8, "rows", "registers hold so many, so loops read the factor once") \
    X(double, least_streamed_factor, 1 << 14, "elements", "a smaller narrow one does not repay a call for few rows") \
    X(double, most_mixed_rows, 16, "rows", "loops can walk so many long rows side by side") \
    X(double, largest_crossed_matrix_bytes, 1 << 19, "bytes", "loops cross the rows of a larger one too slowly") \
    X(int64_t, thin_convolution_inputs, 4, "channels", "so few do not repay a change of layout") \
    X(int64_t, thin_convolution_outputs, 8, "channels", "so few do not fill a vector of channels") \
    X(double, least_windows_for_call, 1 << 14, "elements", "a copy of fewer is quicker than a call that needs none") \
    X(int64_t, longest_sliding_stride, 2, "elements", "loops along a row still use half of what they load") \
    X(double, least_sliding_fill, 2.0 / 3, "of a vector", "a shorter row of results wastes too many lanes") \
    X(double, library_call_cost, 12288, "multiply-adds", "a call, and the fusion that it prevents") \
    X(double, blas_slowdown, 1.25, "times", "BLAS's kernels are not made for the shape at hand") \
    X(double, tiled_slowdown, 1.1, "times", "the tiled kernels fill a strip again on each call") \
    X(double, strip_weight_cost, 256, "multiply-adds a weight", "few strips leave threads idle, and wait for memory") \
    X(int64_t, most_rows_for_lent_weight, 512, "rows", "more repay packing all of it on each run") \
    X(double, winograd_share, 0.6, "of the multiply-adds", "four ninths of them, and the transforms") \
    X(int64_t, least_winograd_channels, 32, "channels", "with fewer, the transforms take as long as is saved") \
    X(int64_t, most_winograd_inputs, 1024, "channels", "with more, too few tiles share a pass over the weights") \
    X(double, least_winograd_pixels, 128, "pixels", "fewer wait for the larger weights") \
    X(double, onednn_call_cost, 143360, "multiply-adds", "about a microsecond") \
    X(int64_t, onednn_least_columns, 16, "columns", "with fewer, BLAS wastes fewer lanes") \
    X(int64_t, onednn_least_factor, 1 << 14, "elements", "a smaller factor is read fastest where it lies") \
    X(int64_t, rows_repaying_a_call_copy, 64, "rows", "they repay packing a crowded factor in each call") \
    X(int64_t, rows_repaying_a_run_copy, 768, "rows", "they repay packing all of it once in each run") \
    \
    /* ---- Products: how the libraries run them ---- */ \
    X(int64_t, blas_least_band_rows, 24, "rows", "fewer do not repay cutting a product up for BLAS's direct kernels") \
    X(int64_t, blas_direct_factor_bytes, 512 << 10, "bytes", "a larger factor is faster once BLAS has packed it") \
    X(int64_t, blas_slab_bytes, 32 << 10, "bytes", "a larger float64 factor goes through the first cache in slabs") \
    X(int64_t, blas_slab_depth, 64, "terms", "such a slab fits there") \
    X(int64_t, blas_untransposing_rows, 12, "rows", "they repay copying a transposed factor for those kernels") \
    X(int64_t, onednn_nominal_rows, 64, "rows", "where the rows vary, one primitive takes at least so many") \
    X(int64_t, onednn_height_ratio, 2, "times", "with primitives so far apart, a few cover any number of rows") \
    X(int64_t, onednn_pass_rows, 4, "rows", "another pass over the second factor costs as much") \
    X(int64_t, onednn_rows_a_repeated_row, 8, "rows", "a tall primitive is faster, so it may compute some twice") \
    X(int64_t, least_columns_for_wide_strips, 1024, "columns", "with fewer, an odd strip unbalances two threads") \
    X(int64_t, crowding_alignment, 2 << 10, "bytes", "rows a multiple of this apart fall in a few sets of the cache") \
    X(int64_t, fully_crowding_alignment, 8 << 10, "bytes", "a larger power of two crowds no further") \
    X(int64_t, crowded_span_bytes, 2 << 20, "bytes", "from this depth times alignment, those sets overflow") \
    X(int64_t, convolution_bytes_a_thread, 512 << 10, "bytes", "reordered images of this size stay in the cache") \
    X(int64_t, sub_batch_slack, 4, "times", "a convolution takes so many more images if they divide the batch") \
    X(int64_t, short_convolution_sum, 64, "terms", "with no more, changing the layout takes most of the time") \
    \
    /* ---- CPU kernels: the model of a core ---- */ \
    X(int, float_latency, 4, "cycles", "an addition or a multiplication") \
    X(int, reorder_window, 96, "statements", "the core finds independent work among so many") \
    X(double, slots_a_cycle, 2, "issue slots", "two vector units, and two ports for memory") \
    X(double, statements_a_cycle, 4, "statements", "the width of the decoder") \
    X(int, loop_statements, 3, "statements", "a loop counts, compares and branches") \
    X(int, vector_access_slots, 2, "issue slots", "a vector often spans two cache lines") \
    X(int, shuffle_slots, 2, "issue slots", "only one unit shuffles") \
    X(int, division_slots, 12, "issue slots", "a division or a square root") \
    X(int, math_call_slots, 100, "issue slots", "a call of a scalar function, for each lane") \
    X(double, stall_a_memory_slot, 1.0 / 16, "cycles", "of two equal choices, the one with fewer accesses wins") \
    X(double, stall_a_pass, 0.25, "cycles", "and then the one with fewer passes") \
    X(double, accumulation_cycles, 5, "cycles", "an addition's latency, and a margin for scheduling") \
    X(int, accumulator_setup_cycles, 4, "cycles", "entering and leaving the ordered loops") \
    X(int, partials_setup_cycles, 16, "cycles", "the same where lanes must be folded") \
    X(int, cycles_a_partial, 2, "cycles", "folding one more vector") \
    X(int, row_result_slots, 2, "issue slots", "taking one row's result out of its vector") \
    X(int, instructions_a_division, 14, "instructions", "with fewer beside it, a loop waits for the divider") \
    X(int, trivial_chain, 2, "instructions", "the core overlaps such chains with no help") \
    X(int, chain_registers, 3, "registers", "a longer one keeps so many values alive") \
    X(int, long_chain, 8, "instructions", "beyond it, a chain is a polynomial or the like") \
    X(int, long_chain_registers, 5, "registers", "and that keeps more alive") \
    X(int, overlong_chain, 48, "instructions", "it lasts twice the window, so only interleaved copies overlap") \
    \
    /* ---- CPU kernels: unrolling ---- */ \
    X(int64_t, guessed_loop_size, 100, "iterations", "code must not depend on the value of a parameter") \
    X(int64_t, short_loop_size, 16, "iterations", "such a loop costs more in overhead than in work") \
    X(int, most_copies, 16, "copies of a loop", "more would not fit the registers") \
    X(int, most_pointwise_vectors, 4, "vectors", "more hide no further latency") \
    X(int64_t, short_row_vectors, 2, "vectors", "a longer pointwise row is a stream of its own") \
    X(int64_t, most_pointwise_rows, 2, "rows", "more such streams only burden the prefetcher") \
    X(int64_t, short_reduced_row_vectors, 4, "vectors", "with fewer, folding dominates, and rows share it") \
    X(int, most_reduced_rows, 8, "rows", "they hide the latency of both vector units") \
    X(int, most_streamed_reduced_rows, 4, "rows", "more streams from beyond the first cache are slower") \
    X(int64_t, lone_row_vectors, 16, "vectors", "the second cache gives such rows fastest one after another") \
    X(int, lone_row_instructions, 4, "instructions", "with more for each vector, that cache is not the limit") \
    X(double, cached_rows_share, 0.5, "of L1", "rows that take more are streams") \
    X(int, most_addressed_rows, 8, "rows", "with strides that are parameters, each takes a general register") \
    X(int64_t, least_rows_across, 4, "rows", "fewer do not repay gathering their results into a vector") \
    X(int, innermost_access_weight, 16, "times", "it runs about so much more often than an access outside") \
    X(int64_t, least_aligned_row_vectors, 12, "vectors", "a shorter row does not repay a partial vector at its start") \
    X(int, memory_bound_instructions, 32, "instructions", "a longer body hides accesses that straddle cache lines") \
    X(int, aligned_pass_vectors, 2, "vectors", "memory is the limit there, so more gain nothing") \
    X(int, least_rows_for_paired_tail, 6, "rows", "from here, rows that are left over first go in pairs") \
    X(int, least_rows_for_fourfold_tail, 12, "rows", "and from here in fours") \
    \
    /* ---- CPU kernels: the size of the code ---- */ \
    X(int, most_pass_statements, 384, "statements", "a longer pass compiles slowly and gains little") \
    X(int, most_transposing_statements, 768, "statements", "a transpose saves enough to be worth twice that") \
    X(int, most_short_loop_statements, 192, "statements", "unrolling a short loop saves less") \
    X(int, most_epilogue_statements, 96, "statements", "more copies of an epilogue are better in a loop") \
    X(int, short_epilogue, 6, "instructions", "it is cheaper than the spills that such a loop needs") \
    X(double, statements_worth_a_doubling, 1500, "statements", "their compile time is worth halving the run time") \
    X(double, overlong_chain_allowance, 2.5, "times", "such a chain gains most from copies, so it may have more code") \
    X(int64_t, compiler_start_bytes, 6000, "bytes of source", "starting a compiler takes as long as compiling them") \
    \
    /* ---- CPU kernels: prefetching ---- */ \
    X(int64_t, prefetch_distance, 1024, "bytes", "it covers the latency of memory at the rate that one core reads") \
    X(int64_t, prefetch_rows, 8, "rows", "the same for a walk down a matrix") \
    X(int64_t, long_run_bytes, 16 << 10, "bytes", "a shorter run ends before prefetching along it pays") \
    X(int64_t, guessed_run_length, 1024, "iterations", "for a size that is a parameter") \
    X(double, trailing_share, 0.125, "of L2", "what another access read so shortly before is still there") \
    X(int, least_rows_sharing_a_prefetch, 4, "rows", "with fewer, the hardware keeps up") \
    \
    /* ---- The interpreter and sorting ---- */ \
    X(int64_t, long_interpreted_row, 256, "elements", "alone, it repays its dispatch, and is used where it lies") \
    X(int64_t, streamed_interpreted_row, 128, "elements", "rows this long are read as streams") \
    X(int64_t, most_interpreted_streams, 16, "rows", "the hardware prefetches only so many") \
    X(int64_t, longest_merge_sort, 96, "elements", "with more, a radix sort repays its counters") \
    X(int64_t, least_wide_radix_sort, 2048, "elements", "they repay more counters, which save a pass") \
    \
    /* ---- Fourier transforms and factorisations ---- */ \
    X(int64_t, longest_fft_across_lanes, 2048, "points", "a vector of longer rows leaves the second cache") \
    X(int64_t, least_fft_rows, 32, "rows", "they fill the lanes, and repay a table of roots") \
    X(double, fft_level_work, 4, "lane operations", "an element's share of one level of butterflies") \
    X(int64_t, least_small_matrices, 128, "matrices", "they fill the lanes, and repay a call") \
    X(double, matrix_element_work, 16, "lane operations", "moving an element into its lane or its column, and back") \
    X(double, lapack_call_work, 1e4, "lane operations", "LAPACK's checks, queries and buffers") \
    X(int, least_threaded_matrix, 384, "rows and columns", "LAPACK is faster on one thread with fewer") \
    X(double, spectral_slowdown, 64, "times", "these methods iterate, mostly on vectors") \
    \
    /* ---- OpenCL kernels ---- */ \
    X(double, busy_items, 1 << 14, "work-items", "so many fill a device") \
    X(double, steps_a_lane, 4, "iterations", "a lane of a reduction with fewer does not repay being folded") \
    X(double, steps_a_part, 32, "iterations", "the same for each lane of a part, which a second kernel folds") \
    X(double, least_parts, 8, "parts", "fewer do not repay that kernel") \
    X(int, most_parts, 256, "parts", "one group folds them all") \
    X(double, parted_items_factor, 4, "times busy_items", "parts make so many work-items, so that they even out") \
    X(double, idle_lanes_slack, 1.25, "times a loop", "a group that would round it up further is halved") \
    X(int64_t, fold_bytes, 16 << 10, "bytes", "a group with more local memory leaves room for too few others") \
    X(int64_t, longest_coalesced_stride, 4, "elements", "the lanes of a subgroup still share cache lines") \
    X(double, coalesced_store_weight, 1.5, "times a load", "a scattered store costs more") \
    X(double, transposing_share, 0.25, "of the first loop's", "a second loop so contiguous needs lanes too") \
    X(double, least_tiled_size, 8, "rows, columns or terms", "a thinner product reuses too little to repay tiles") \
    X(double, tiled_depth_a_result, 8, "terms", "with more, and few results, only sharing the sum fills the device") \
    X(int, item_registers, 32, "32-bit accumulators", "a SIMD-16 thread holds so many without spilling") \
    X(int, item_columns, 4, "columns", "one load from local memory brings so many") \
    X(int, gpu_tile_depth, 16, "terms", "deeper tiles leave room for fewer groups") \
    X(int, gpu_tile_items, 16, "work-items", "a subgroup lies along a row of the tile") \
    X(int, tile_item_rows, 8, "work-items", "with more down a tile, a group grows past what devices run well") \
    X(int, cpu_tile_items, 8, "work-items", "on a CPU each has whole vectors, so fewer make a row") \
    X(int, least_cpu_tile_depth, 8, "terms", "a shallower tile does not repay its barriers") \
    X(int, most_cpu_tile_depth, 64, "terms", "a deeper one leaves the first cache") \
    \
    /* ---- Running ---- */ \
    X(int64_t, interpreting_patience, 120000000, "nanoseconds", "about a compile's time; a plan then waits for it") \
    X(int64_t, costly_interpreting, 40000000, "nanoseconds", "so much lost for want of a compiler is worth a word") \
    X(int64_t, compiler_patience, 1000, "milliseconds", "it waits no longer, in case the compiler is starved") \
    X(double, long_work, 2e7, "lane operations", "a shorter run, under a millisecond, need not tell the watcher") \
    X(double, work_worth_undoing, 5e8, "lane operations", "with less left, a run that writes just finishes") \
    X(double, work_a_saved_byte, 500, "lane operations", "copies for undoing then take a hundredth or two of the run") \
    X(int64_t, saved_bytes_of_a_part, 1 << 20, "bytes", "copies of only some writes just put off the end of a run") \
    X(int64_t, saved_bytes_of_any_run, 256 << 20, "bytes", "more is saved only by a run whose own values take more") \
    X(double, most_queued_work, 2e9, "lane operations", "what a device has queued cannot be stopped") \
    \
    /* ---- Keeping memory between runs ---- */ \
    X(double, idle_device_share, 0.125, "of a device's memory", "it allocates slowly, so its pool keeps this too") \
    X(size_t, idle_pool_bytes, 64 << 20, "bytes", "a pool keeps so much more than is live, since fresh pages fault") \
    X(size_t, pool_growth_bytes, 16 << 20, "bytes", "and holds no more than this beyond what was ever live") \
    X(size_t, kept_packs_ratio, 2, "times a weight", "its packed copies may take so much before no more are kept") \
    X(int, least_replacing_patience, 8, "products", "replacing a weight and restoring it take as long") \
    X(int, most_replacing_patience, 256, "products", "a weight so long read only packed has changed its use") \
    X(size_t, least_shrunk_slab, 16 << 20, "bytes", "a smaller slab is not worth giving back") \
    X(size_t, slab_shrink_ratio, 8, "times", "a slab so much larger than runs need is mostly idle") \
    X(int, idle_runs_before_shrinking, 256, "runs", "sizes that vary may want it again before then") \
    X(double, slab_headroom, 0.125, "of a slab", "sizes that vary soon stop growing it")
/* clang-format on */

typedef struct tuning {
#define X(type, name, value, unit, reason) type name;
    TUNING(X)
#undef X
} tuning;

extern const tuning default_tuning;

/* How many of the threads a step with this much work wakes. */
static inline int worthwhile_threads(const tuning *t, double work, int threads) {
    double worthwhile = 1 + work / t->serial_work;
    return worthwhile < threads ? (int)worthwhile : threads;
}

#endif
