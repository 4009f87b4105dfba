NVCC ?= nvcc
FLAGS = -O3 -DN=4 -gencode arch=compute_80,code=sm_80 -gencode=arch=compute_90,code=[sm_90,compute_90] \
        -Xcompiler -Wall,-fPIC -Xptxas -O3 -maxrregcount=48 --use_fast_math --extended-lambda \
        --expt-relaxed-constexpr --default-stream per-thread -cudart static -ccbin g++ -lineinfo -std=c++17

app: main.cpp libparts.a
	$(NVCC) $(FLAGS) main.cpp -L. -lparts -o $@
libparts.a: device.o kernels.o
	$(NVCC) -lib $^ -o $@
%.o: %.cu
	$(NVCC) $(FLAGS) -dc -MMD -MP $< -o $@
-include *.d
