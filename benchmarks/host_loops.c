/* Loops that call a function from C, for host_time.py. Each returns the first failing status. */

typedef int (*execute_function)(void *handle, void *plan, void *pack);

/* The signature that cuLaunchKernel and hipModuleLaunchKernel share. */
typedef int (*launch_function)(void *kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                               unsigned block_x, unsigned block_y, unsigned block_z,
                               unsigned shared_bytes, void *stream, void **arguments, void **extra);

int repeat_execute(execute_function execute, void *handle, void *plan, void *pack, int count) {
    int status = 0;
    for (int done = 0; done < count && !status; done++) {
        status = execute(handle, plan, pack);
    }
    return status;
}

int repeat_launch(launch_function launch, void *kernel, void *stream, void **arguments, int count) {
    int status = 0;
    for (int done = 0; done < count && !status; done++) {
        status = launch(kernel, 1, 1, 1, 128, 1, 1, 0, stream, arguments, 0);
    }
    return status;
}
