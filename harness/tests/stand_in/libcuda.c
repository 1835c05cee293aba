// A stand-in for the driver's virtual-memory calls, backed by a memfd. It is compiled against the real
// cuda.h, so a wrong structure, argument or order of calls fails. CUDA_STAND_IN_FAILS names a call to fail.
#define _GNU_SOURCE
#include <cuda.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define GRANULARITY (2 << 20)
// A handle does not fit in 32 bits, as a real one does not.
#define HANDLE (1ULL << 40)
#define REQUIRE(condition) \
    if (!(condition)) return CUDA_ERROR_INVALID_VALUE; \
    if (getenv("CUDA_STAND_IN_FAILS") && !strcmp(getenv("CUDA_STAND_IN_FAILS"), __func__)) return CUDA_ERROR_NOT_SUPPORTED

int open_handles, reservations, mappings;

static int is_card(CUmemLocation location) {
    return location.type == CU_MEM_LOCATION_TYPE_DEVICE && location.id == 0;
}

static int is_exportable(const CUmemAllocationProp *properties) {
    static const CUmemAllocationProp zero;
    return properties->type == CU_MEM_ALLOCATION_TYPE_PINNED && is_card(properties->location)
        && properties->requestedHandleTypes == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
        && !properties->win32HandleMetaData
        && !memcmp(&properties->allocFlags, &zero.allocFlags, sizeof zero.allocFlags);
}

size_t size_of_properties(void) { return sizeof(CUmemAllocationProp); }
size_t size_of_access(void) { return sizeof(CUmemAccessDesc); }

CUresult cuGetErrorName(CUresult error, const char **name) {
    *name = error == CUDA_ERROR_INVALID_VALUE ? "CUDA_ERROR_INVALID_VALUE" : "CUDA_ERROR_NOT_SUPPORTED";
    return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void) { return CUDA_SUCCESS; }

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    REQUIRE(ordinal == 0);
    *device = 0;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    REQUIRE(attribute == CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED && device == 0);
    *value = 1;
    return CUDA_SUCCESS;
}

CUresult cuMemGetAllocationGranularity(size_t *size, const CUmemAllocationProp *properties,
                                       CUmemAllocationGranularity_flags option) {
    REQUIRE(is_exportable(properties) && option == CU_MEM_ALLOC_GRANULARITY_MINIMUM);
    *size = GRANULARITY;
    return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size,
                     const CUmemAllocationProp *properties, unsigned long long flags) {
    REQUIRE(is_exportable(properties) && size && size % GRANULARITY == 0 && !flags);
    int file = memfd_create("card", MFD_CLOEXEC);
    if (ftruncate(file, size)) return CUDA_ERROR_OUT_OF_MEMORY;
    *handle = HANDLE + file, open_handles++;
    return CUDA_SUCCESS;
}

CUresult cuMemExportToShareableHandle(void *shared, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType type, unsigned long long flags) {
    REQUIRE(handle >= HANDLE && type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR && !flags);
    *(int *)shared = dup(handle - HANDLE);
    return CUDA_SUCCESS;
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *shared,
                                        CUmemAllocationHandleType type) {
    REQUIRE((uintptr_t)shared < 1 << 20 && type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    *handle = HANDLE + dup((uintptr_t)shared), open_handles++;
    return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr *address, size_t size, size_t alignment, CUdeviceptr wanted,
                             unsigned long long flags) {
    REQUIRE(size % GRANULARITY == 0 && !alignment && !wanted && !flags);
    *address = (CUdeviceptr)mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), reservations++;
    return CUDA_SUCCESS;
}

// As on a card, the whole allocation is mapped, and cannot be touched until its access is set.
CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
                  unsigned long long flags) {
    REQUIRE(handle >= HANDLE && (size_t)lseek(handle - HANDLE, 0, SEEK_END) == size && !offset && !flags);
    REQUIRE(mmap((void *)address, size, PROT_NONE, MAP_SHARED | MAP_FIXED, handle - HANDLE, 0) != MAP_FAILED);
    mappings++;
    return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc *access, size_t count) {
    REQUIRE(count == 1 && is_card(access->location) && access->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
    REQUIRE(!mprotect((void *)address, size, PROT_READ | PROT_WRITE));
    return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
    REQUIRE(handle >= HANDLE && !close(handle - HANDLE));
    open_handles--;
    return CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr address, size_t size) {
    REQUIRE(!mprotect((void *)address, size, PROT_NONE));
    mappings--;
    return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t size) {
    REQUIRE(!munmap((void *)address, size));
    reservations--;
    return CUDA_SUCCESS;
}
