/* Stands in for the importer in a build without upb. */
#include "files/imported.h"

imported_model *import_onnx(lz_context *ctx, struct source *s, const char *path, failure *f) {
    (void)ctx, (void)s, (void)path;
    fail(f, LZ_ERROR_UNSUPPORTED, "it is an ONNX model, and this build has no importer; build with -Donnx=enabled");
    return NULL;
}
