// Linked into the emulated operator library in place of libtorch_cuda. To that library, the CPU is CUDA device 0.
#include <cstdint>

extern "C" {

int32_t aoti_torch_device_type_cuda() { return 0; }  // the CPU's number
int32_t aoti_torch_get_device_index(void*, int32_t* index) { return *index = 0; }
int32_t aoti_torch_get_current_cuda_stream(int32_t, void** stream) { return *stream = nullptr, 0; }
int32_t aoti_torch_create_device_guard(int32_t, void** guard) { return *guard = nullptr, 0; }
int32_t aoti_torch_delete_device_guard(void*) { return 0; }
}
