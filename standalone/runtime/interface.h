/* The weights, the state and the working memory. One thread at a time may call it. Open it again for another thread:
 * the system shares the weights between the two. */
typedef struct standalone_model standalone_model;

/* After an error, the state and the written arguments are as they were. */
typedef enum standalone_status {
    STANDALONE_OK,
    STANDALONE_ERROR_ARGUMENT, /* a shape, a size, a number or a pointer that the program does not take */
    STANDALONE_ERROR_INDEX,    /* an index out of range */
    STANDALONE_ERROR_DIVISION, /* an integer was divided by zero */
    STANDALONE_ERROR_MEMORY,   /* the system refused memory, or a run needs more than was prepared */
    STANDALONE_ERROR_WEIGHTS,  /* the weights file is unreadable, damaged, or from another build */
    STANDALONE_ERROR_BUSY,     /* another thread is calling this model */
} standalone_status;

/* Maps the weights file and checks all of it. With 0 threads it takes OpenMP's count, within the process's CPU
 * quota; without OpenMP there is one. Close `*model` even after an error, which it describes. */
standalone_status standalone_open(standalone_model **model, const char *weights_path, int threads);

/* The same for the file's contents, which are aligned to 64 bytes and last until the model is closed. */
standalone_status standalone_open_bytes(standalone_model **model, const void *weights, size_t bytes, int threads);

void standalone_close(standalone_model *model);

/* What the last call's error was. */
const char *standalone_error(const standalone_model *model);

/* The kernels that it chose for this processor, such as "avx2", "avx512_vnni" or "neon". */
const char *standalone_instruction_set(const standalone_model *model);

/* Puts the tensors that the program writes back to what they were when it was opened. */
void standalone_reset(standalone_model *model);

/* Random draws then repeat those of Lazuli with this seed. Until then the seed comes from the clock. */
void standalone_seed(standalone_model *model, uint64_t seed);
