/* Which Vulkan devices there are, and what each can do. */
#pragma once

#include "device/device.h"
#include "device/vulkan/driver.h"

enum { VULKAN_MAX_SLOTS = 64 };

typedef struct vulkan_traits {
    VkPhysicalDevice id;
    kiln_device_info info;
    target target;
    uint32_t queue_family;
    cache_key identity; /* of the driver, as far as its pipelines go */
    VkPhysicalDeviceMemoryProperties memory;
} vulkan_traits;

kiln_status vulkan_list(arena *a, device_infos *infos);
/* `index` is one that vulkan_list gave. */
kiln_status vulkan_traits_query(int index, kiln_tier tier, vulkan_traits *traits);
/* Turns on what the target uses. */
kiln_status vulkan_create_device(const vulkan_traits *traits, VkDevice *made);
