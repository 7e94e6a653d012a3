/* hipStream_t, declared as HIP declares it, so that HIP's headers are optional. */
#pragma once

/* Clients written for hipDNN expect its headers to bring in HIP's. Those need a platform macro. */
#if defined(__HIP_PLATFORM_AMD__) && defined(__has_include)
#if __has_include(<hip/hip_runtime_api.h>)
#include <hip/hip_runtime_api.h>
#endif
#endif

/* On an NVIDIA handle this carries a CUstream. A CPU handle only stores it. */
typedef struct ihipStream_t *hipStream_t;
