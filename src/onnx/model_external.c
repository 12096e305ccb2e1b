/* Tensors whose elements lie in another file. A model must not be able to read files that are not its own. */
#include "onnx/model_reader.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* Judges the words alone, so that the message tells nothing of what exists outside. */
static bool climbs_out(const char *location) {
    if (*location == '/')
        return true;
    int depth = 0;
    for (const char *part = location; *part && depth >= 0; part += strspn(part, "/")) {
        size_t length = strcspn(part, "/");
        if (length == 2 && !strncmp(part, "..", 2))
            depth--;
        else if (length != 1 || *part != '.')
            depth++;
        part += length;
    }
    return depth < 0;
}

static bool is_inside(const char *path, const char *folder) {
    size_t length = strcmp(folder, "/") ? strlen(folder) : 0;
    return !strncmp(path, folder, length) && (path[length] == '/' || !path[length]);
}

static const char *find_file(reader *r, const char *location) {
    arena *a = r->arena;
    if (!r->folder)
        arena_fail(a, KILN_ERROR_ARGUMENT, "there is external data in '%s', but no folder to look for it in",
                   location);
    if (!climbs_out(location)) {
        const char *path = path_resolve(a, arena_format(a, "%s/%s", r->folder, location));
        if (!path)
            path = path_resolve(a, arena_format(a, "%s/%s", r->real_folder, location));
        if (!path)
            arena_fail(a, KILN_ERROR_FILE, "the external data file '%s' is missing from %s", location,
                       r->folder);
        /* In a Hugging Face cache, the model and its data are both links into one other folder. */
        if (is_inside(path, r->folder) || is_inside(path, r->real_folder))
            return path;
    }
    arena_fail(a, KILN_ERROR_MODEL, "the external data path '%s' leaves the model's folder", location);
}

static span map_once(reader *r, const char *location) {
    span *file = table_get_named(r->files, location);
    if (!file) {
        file = NEW(r->arena, span, 1);
        *file = map_model_file(r->model, find_file(r, location));
        table_set_named(r->files, location, file);
    }
    return *file;
}

static uint64_t parse_size(arena *a, const onnx_tensor *tensor, const char *key, const char *digits) {
    char *end;
    errno = 0;
    uint64_t size = strtoull(digits, &end, 10);
    if (*digits < '0' || *digits > '9' || *end || errno)
        arena_fail(a, KILN_ERROR_MODEL, "tensor '%s' has the impossible external data %s '%s'", tensor->name,
                   key, digits);
    return size;
}

const void *read_external_data(reader *r, const onnx_tensor *tensor, proto_field entries) {
    arena *a = r->arena;
    const char *location = "";
    uint64_t offset = 0, length = 0;
    EACH (encoded, entries) {
        const onnx_StringStringEntryProto *entry = DECODE(a, StringStringEntryProto, *encoded);
        const char *key = proto_string(a, entry->key), *value = proto_string(a, entry->value);
        if (!strcmp(key, "location"))
            location = value;
        else if (!strcmp(key, "offset"))
            offset = parse_size(a, tensor, key, value);
        else if (!strcmp(key, "length"))
            length = parse_size(a, tensor, key, value);
    }
    if (!*location)
        arena_fail(a, KILN_ERROR_MODEL, "tensor '%s' has external data, but names no file", tensor->name);
    if (length && length != tensor->bytes)
        arena_fail(a, KILN_ERROR_MODEL,
                   "tensor '%s' has %llu bytes of external data, but its shape needs %zu", tensor->name,
                   (unsigned long long)length, tensor->bytes);
    span file = map_once(r, location);
    if (offset > file.size || tensor->bytes > file.size - offset)
        arena_fail(a, KILN_ERROR_MODEL,
                   "the external data file '%s' is cut off: it has %zu bytes, but tensor '%s' needs %zu from "
                   "offset %llu",
                   location, file.size, tensor->name, tensor->bytes, (unsigned long long)offset);
    return tensor->bytes ? (const void *)(file.bytes + offset) : "";
}
