/* The parts of the Vulkan device. */
#pragma once

#include "device/shaders.h"
#include "device/vulkan/discover.h"

/* What a binding's `buffer` points to. */
typedef struct vulkan_buffer {
    VkBuffer handle;
    VkDeviceMemory memory;
    size_t bytes;
    void *mapped; /* if the host can reach it */
} vulkan_buffer;

/* What a kernel's `handle` points to. */
typedef struct vulkan_pipeline {
    VkDescriptorSetLayout slots;
    VkPipelineLayout layout;
    VkPipeline handle;
} vulkan_pipeline;

/* Command buffers, a submission each. */
typedef struct vulkan_recording {
    VkDescriptorPool descriptors;
    uint64_t last_use; /* the device's count of submissions at the time */
    struct vulkan_recording *next;
    int count;
    VkCommandBuffer batches[];
} vulkan_recording;

typedef struct vulkan_device {
    device base;
    vulkan_traits traits;
    VkDevice handle;
    VkQueue queue;
    VkCommandPool commands;
    VkSemaphore ended; /* counts the submissions that have */
    uint64_t submitted;
    vulkan_recording *spent; /* to be freed once they have run */
    vulkan_buffer *staging;
} vulkan_device;

static inline vulkan_device *vulkan_of(device *d) {
    return (vulkan_device *)d;
}

/* queue.c */
kiln_status vulkan_finish(vulkan_device *v);
kiln_status vulkan_record(device *d, const dispatch *dispatches, int count, void **recording);
kiln_status vulkan_replay(device *d, void *recording);
void vulkan_discard(device *d, void *recording);
kiln_status vulkan_launch(device *d, const dispatch *dispatches, int count);
kiln_status vulkan_copy(device *d, binding to, binding from, size_t bytes);

/* pipelines.c */
kiln_status vulkan_build(device *d, kernel *const *kernels, int count);
kiln_status vulkan_compile(device *d, kernel *const *kernels, int count, binary *images);
void vulkan_unbuild(device *d, kernel *k);
