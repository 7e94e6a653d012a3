// ReLU with clips and a slope, over any strides. hiprtc and NVRTC both compile this as it stands.

#ifdef __HIP_DEVICE_COMPILE__
typedef _Float16 float16;
__device__ float load(const float16 *from) { return *from; }
__device__ void store(float16 *to, float value) { *to = value; }
#else
// NVRTC has no 16-bit float type without the toolkit's headers.
typedef unsigned short float16;
__device__ float load(const float16 *from)
{
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(*from));
    return value;
}
__device__ void store(float16 *to, float value)
{
    float16 rounded;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(rounded) : "f"(value));
    *to = rounded;
}
#endif

typedef float float32;
__device__ float load(const float32 *from) { return *from; }
__device__ void store(float32 *to, float value) { *to = value; }

// Innermost first. Unused axes have size 1.
struct Layout {
    long long count;
    struct {
        long long size, x_stride, y_stride;
    } axes[4];
};

struct Clips {
    float lower, upper, slope;
};

template <typename X, typename Y>
__device__ void relu(const X *x, Y *y, const Layout &layout, const Clips &clips)
{
    const long long step = (long long)gridDim.x * blockDim.x;
    for (long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x; i < layout.count; i += step) {
        long long rest = i, x_offset = 0, y_offset = 0;
#pragma unroll
        for (int axis = 0; axis < 4; axis++) {
            // A dense tensor is one axis, and never divides.
            const long long size = layout.axes[axis].size;
            const long long outer = rest < size ? 0 : rest / size;
            x_offset += (rest - outer * size) * layout.axes[axis].x_stride;
            y_offset += (rest - outer * size) * layout.axes[axis].y_stride;
            rest = outer;
        }
        // NaN fails both comparisons, and passes through.
        float value = load(x + x_offset);
        if (value <= clips.lower)
            value = clips.lower + (clips.slope == 0 ? 0 : clips.slope * (value - clips.lower));
        else if (value >= clips.upper)
            value = clips.upper;
        store(y + y_offset, value);
    }
}

#define ENTRY_POINT(X, Y)                                                                          \
    extern "C" __global__ void relu_##X##_##Y(const X *x, Y *y, Layout layout, Clips clips)        \
    {                                                                                              \
        relu(x, y, layout, clips);                                                                 \
    }

ENTRY_POINT(float16, float16)
ENTRY_POINT(float16, float32)
ENTRY_POINT(float32, float16)
ENTRY_POINT(float32, float32)
