PYTHON ?= python3
MODEL ?= starter
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt --editable
STUBS ?= client_py
# The tests compare answers with these. Without their dependencies, as decider-ai's include CUDA kernels.
ORACLES := laya==0.4.15 decider-ai==1.10.0

.PHONY: demo test install lint stubs generate bench bench-peers gpu

demo: .venv/.torch
	$(BIN)/python examples/demo.py $(MODEL)

# In order, a folder's files share their servers, and the slow files with few tests do not all come last.
test: install tests/http/node/node_modules
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder $(ARGS)

install: .venv/.all

lint: install .cache/protoc/.done
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/buf lint
	$(BIN)/buf format --diff --exit-code
	rm -rf .cache/stubs && mkdir .cache/stubs && $(MAKE) stubs STUBS=.cache/stubs
	diff -r -x __pycache__ -x __init__.py .cache/stubs/juece/v1 client_py/juece/v1

stubs: .cache/protoc/.done
	.cache/protoc/bin/python -m grpc_tools.protoc -Iproto --python_out=$(STUBS) --pyi_out=$(STUBS) \
		--grpc_python_out=$(STUBS) proto/juece/v1/*.proto

generate: stubs
	.ci/languages install generate

bench: install
	$(BIN)/python -m benchmarks.speed $(ARGS)

# IK names a checkout of ik_llama.cpp.
bench-peers: install
	$(BIN)/python -m benchmarks.speed --peers all $(ARGS)
	$(if $(IK),$(BIN)/python -m benchmarks.bare $(IK))

# Uses the Python at hand, with its own CUDA build of torch: pip install -e '.[torch,dev]'
gpu:
	$(PYTHON) -c 'import torch; assert torch.cuda.is_available(), "torch sees no GPU"'
	$(PYTHON) -m pytest --timeout 900 tests/engines/test_cuda_kernels.py
	$(PYTHON) -m benchmarks.gpu $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

# Without Node, the tests of JavaScript clients are skipped.
tests/http/node/node_modules: tests/http/node/package-lock.json
	if command -v npm >/dev/null; then cd $(@D) && npm ci --ignore-scripts --no-audit --no-fund; fi

# The demo leaves out llama.cpp, which needs a C++ compiler and minutes to build.
.venv/.torch: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) '.[torch]'
	touch $@

.venv/.all: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) '.[torch,gguf,data,train,ray,dev]'
	$(BIN)/pip install --quiet --no-deps $(ORACLES)
	touch $@ .venv/.torch

# Stubs from this old generator load on every protobuf from 4.25. It pins protobuf, so it lives apart.
.cache/protoc/.done:
	$(PYTHON) -m venv .cache/protoc
	.cache/protoc/bin/pip install --quiet grpcio-tools==1.62.3
	touch $@
