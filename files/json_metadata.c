/* JSON values as an archive's metadata. */
#include <string.h>

#include "files/archive.h"

/* An object, like null, becomes no value. */
static lz_value value_of(lz_archive *a, const json_t *json) {
    if (json_is_boolean(json)) return (lz_value){LZ_VALUE_BOOL, .integer = json_is_true(json)};
    if (json_is_integer(json)) return (lz_value){LZ_VALUE_INT, .integer = json_integer_value(json)};
    if (json_is_real(json)) return (lz_value){LZ_VALUE_FLOAT, .real = json_real_value(json)};
    if (json_is_string(json)) {
        size_t length = json_string_length(json);
        return (lz_value){LZ_VALUE_STRING, .string = archive_text(a, json_string_value(json), length),
                          .length = length};
    }
    if (!json_is_array(json)) return (lz_value){LZ_VALUE_NONE};
    lz_value *items = ARENA_NEW(&a->arena, lz_value, json_array_size(json));
    for (size_t i = 0; items && i < json_array_size(json); i++) items[i] = value_of(a, json_array_get(json, i));
    return (lz_value){LZ_VALUE_ARRAY, .items = items, .length = json_array_size(json)};
}

bool add_json_fields(lz_archive *a, json_t *object) {
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
        const char *key = json_object_iter_key(at);
        a->fields[a->field_count++] =
            (field){archive_text(a, key, strlen(key)), value_of(a, json_object_iter_value(at))};
    }
    return !a->failure.status;
}
