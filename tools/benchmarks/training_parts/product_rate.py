"""Prints how many GFLOP/s one thread reaches in large fp32 products, with each library."""

import ctypes
import json
import statistics
import sys
import time
from collections.abc import Callable

import torch

SIZE = 2048
SECONDS = 3


def rate_of(multiply: Callable[[], object]) -> float:
    times = []
    end = time.perf_counter() + SECONDS
    while (start := time.perf_counter()) < end:
        multiply()
        times.append(time.perf_counter() - start)
    return 2 * SIZE**3 / statistics.median(times) / 1e9


def main() -> None:
    torch.set_num_threads(1)
    left, right, product = torch.rand(3, SIZE, SIZE)
    size, plain = ctypes.c_int64(SIZE), ctypes.c_char(b"N")
    a, b, c = (ctypes.c_void_p(matrix.data_ptr()) for matrix in (left, right, product))
    one, zero = ctypes.c_float(1), ctypes.c_float(0)
    sgemm = ctypes.CDLL(f"{sys.prefix}/lib/libdnnl.so").dnnl_sgemm

    def through_onednn() -> None:
        if sgemm(plain, plain, size, size, size, one, a, size, b, size, zero, c, size) != 0:
            sys.exit("oneDNN's product failed")

    onednn = rate_of(through_onednn)
    torch.testing.assert_close(product, left @ right, rtol=1e-4, atol=0)
    print(
        json.dumps({"oneDNN": onednn, "MKL": rate_of(lambda: torch.mm(left, right, out=product))})
    )


if __name__ == "__main__":
    main()
