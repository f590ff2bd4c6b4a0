"""The fused CPU kernel for convolutional chains.

Sixteen samples lie side by side in the lanes of a 512-bit vector, so every pixel of every plane is one vector and
no operation crosses lanes. A chain has one output, so the forward pass can go straight on to that output's
derivative by each parameter, for each sample, while the planes are still in cache. Autograd's backward pass is
then only that Jacobian times the loss's gradient, and no activation is stored or computed twice.

    vectors.py      the vector type and its operations, as numba intrinsics
    program.py      a chain's modules, translated into a table of steps
    convolution.py, pooling.py, dense.py      each kind of step, forward and backward
    tasks.py        what one thread does
    launch.py       compiles the tasks and runs them on torch's threads
"""
