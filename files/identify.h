/* What a file is, by its first bytes, so that a loader can choose its reader or name what it was given. */
#ifndef FILES_IDENTIFY_H
#define FILES_IDENTIFY_H

#include "files/source.h"

typedef enum file_kind {
    FILE_UNKNOWN,
    FILE_TEXT,
    FILE_JSON,
    FILE_NPY,
    FILE_SAFETENSORS,
    FILE_GGUF,
    FILE_ZIP,
    FILE_ONNX,
    FILE_UNUSABLE, /* known, and of no use to any loader */
} file_kind;

typedef struct identity {
    file_kind kind;
    const char *description, *advice; /* either may be NULL */
    char opening[41];                 /* of a text's first line */
} identity;

identity identify(source *s, failure *f);

/* Fails with "it is DESCRIPTION, not WANTED; ADVICE". */
bool refuse_file(const identity *found, const char *wanted, failure *f);

/* A zip is known for what it is only by the names in it. */
extern const identity pytorch_checkpoint;

/* How many bytes of `text` are UTF-8's byte order mark. */
size_t byte_order_mark_bytes(const char *text);

#endif
