# Part of a policy: a program of your own, which prints its result as JSON. This Job has not run on a GPU.
# It times a matrix product on each of a node's 8 GPUs. A few steps of your real training job would say more.
benchmarks:
  gemm:
    job:
      template:
        spec:
          containers:
            - name: gemm
              # Any image with PyTorch will do, if its CUDA runs on both the old driver and the new.
              image: nvcr.io/nvidia/pytorch:25.06-py3
              command:
                - python
                - -c
                - |
                  import json, time, torch

                  SIZE, ROUNDS = 8192, 500

                  def seconds(matrix):
                      began = time.perf_counter()
                      for _ in range(ROUNDS):
                          matrix @ matrix
                      torch.cuda.synchronize(matrix.device)
                      return time.perf_counter() - began

                  torch.manual_seed(0)
                  figures = {}
                  for gpu in range(torch.cuda.device_count()):
                      matrix = torch.randn(SIZE, SIZE, dtype=torch.float16, device=f"cuda:{gpu}")
                      seconds(matrix)  # A cold GPU runs at other clocks.
                      figures[f"tflops/gpu{gpu}"] = 2 * SIZE**3 * ROUNDS / seconds(matrix) / 1e12
                      if not (matrix @ matrix).isfinite().all():
                          print(json.dumps({"failure": f"GPU {gpu} computed a value that is not finite"}))
                  print(json.dumps({"figures": figures} if figures else {"skipped": "PyTorch sees no GPU"}))
              resources:
                limits: {nvidia.com/gpu: 8}
