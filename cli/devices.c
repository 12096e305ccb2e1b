#include "columns.h"
#include "json.h"
#include "options.h"
#include "report.h"

#include <inttypes.h>

static json_t *number_json(int64_t number) {
    return number == KILN_UNKNOWN ? json_null() : json_integer(number);
}

static json_t *flag_json(int flag) {
    return flag == KILN_UNKNOWN ? json_null() : json_boolean(flag);
}

static json_t *device_json(const kiln_device_info *device) {
    json_t *object = json_object();
#define FIELD(convert, name) json_object_set_new(object, #name, convert(device->name))
    FIELD(json_from_name, id);
    FIELD(json_from_name, name);
    FIELD(flag_json, software);
    FIELD(flag_json, integrated);
    FIELD(number_json, cores_count);
    FIELD(number_json, core_frequency);
    FIELD(number_json, max_work_group_size);
    FIELD(number_json, max_local_mem_size);
    FIELD(number_json, max_global_mem_size);
    FIELD(number_json, max_alloc_mem_size);
    FIELD(number_json, max_image2d_width);
    FIELD(number_json, max_image2d_height);
    FIELD(flag_json, supports_fp16);
    FIELD(flag_json, supports_fp16_denorms);
    FIELD(flag_json, supports_subgroups_short);
    FIELD(flag_json, supports_image);
    FIELD(flag_json, supports_imad);
    FIELD(flag_json, supports_immad);
#undef FIELD
    return object;
}

static void show_json(const kiln_device_list *list) {
    json_t *devices = json_array();
    for (size_t i = 0; i < list->count; i++)
        json_array_append_new(devices, device_json(&list->devices[i]));
    json_show(devices);
}

static void add_number(columns *table, int64_t number) {
    if (number == KILN_UNKNOWN)
        columns_add(table, "?");
    else
        columns_add(table, "%" PRId64, number);
}

static void show_table(const kiln_device_list *list) {
    columns table = {.alignment = "lrrrll"};
    columns_add_titles(&table, "id|cores|MHz|memory|fp16|name");
    for (size_t i = 0; i < list->count; i++) {
        const kiln_device_info *device = &list->devices[i];
        FREED char *memory = spell_bytes((double)device->max_global_mem_size);
        columns_add(&table, "%s", device->id);
        add_number(&table, device->cores_count);
        add_number(&table, device->core_frequency);
        columns_add(&table, "%s", device->max_global_mem_size == KILN_UNKNOWN ? "?" : memory);
        columns_add(&table, "%s",
                    device->supports_fp16 == KILN_UNKNOWN ? "?"
                    : device->supports_fp16               ? "yes"
                                                          : "no");
        columns_add(&table, "%s%s", device->name, device->software ? " (software)" : "");
    }
    columns_show(&table);
}

static bool devices(const options *o) {
    kiln_device_list *list;
    if (!succeeded(kiln_device_list_create(&list)))
        return false;
    (o->json ? show_json : show_table)(list);
    for (size_t i = 0; i < list->note_count; i++)
        say("%s", list->notes[i]);
    kiln_device_list_free(list);
    return true;
}

const command devices_command = {
    .name = "devices",
    .summary = "List the devices that are present",
    .details = "A software device emulates a GPU, and runs only when --device names it.",
    .takes = TAKES_JSON,
    .run = devices,
};
