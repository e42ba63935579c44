PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-long lint fuzz fuzz-iree fuzz-onnx fuzz-torch mutants benchmarks docs proofs

demo: .venv/transformers
	$(BIN)/python examples/demo.py

test: .venv/test
	$(BIN)/python -m pytest -n auto --dist worksteal -rfEs

test-long: .venv/test
	PATH="$$PATH:$(CURDIR)/.venv-tosa/bin" $(BIN)/python -m pytest -n auto -m long

lint: .venv/test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy --strict eqsat
	$(BIN)/lint-imports

fuzz: .venv/test
	PATH="$$PATH:$(CURDIR)/.venv-tosa/bin" $(BIN)/python tests/fuzz.py 10000

fuzz-iree: .venv/test
	PATH="$$PATH:$(CURDIR)/.venv-tosa/bin" $(BIN)/python tests/fuzz.py 1000 0 --iree

fuzz-onnx: .venv/test
	$(BIN)/python tests/onnx_nodes.py
	$(BIN)/python tests/onnx_nodes_iree.py
	$(BIN)/python tests/fuzz_onnx.py 2000

fuzz-torch: .venv/test
	rm -f build/fuzz/torch*.jsonl
	$(BIN)/python tests/fuzz_torch.py
	$(BIN)/python tests/fuzz_torch.py --dynamic

mutants: .venv/eqsat
	$(BIN)/python tests/mutate_rules.py

benchmarks: .venv/benchmarks
	$(BIN)/python benchmarks/precision.py --write --onnx
	$(BIN)/python benchmarks/generation.py --write
	$(BIN)/python benchmarks/forward.py --write --fixed-order
	$(BIN)/python benchmarks/dynamic.py --write
	$(BIN)/python benchmarks/compile_cost.py --write
	$(BIN)/python benchmarks/onnx_files.py --write
	$(BIN)/python benchmarks/optimizer.py --write

proofs: .venv/eqsat
	$(BIN)/python docs/proofs.py
	$(BIN)/python docs/generate.py

docs: .venv/eqsat
	$(BIN)/python docs/generate.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/eqsat: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/transformers .venv/test: .venv/%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@ .venv/eqsat

# A ready build of llama.cpp may lack the host's vector instructions.
.venv/benchmarks: pyproject.toml | $(BIN)/python
	CMAKE_ARGS=-DGGML_NATIVE=ON $(BIN)/python -m pip install --quiet --no-binary llama-cpp-python --editable '.[benchmarks]'
	$(BIN)/python -m pip uninstall --quiet --yes openvino-telemetry
	touch $@ .venv/eqsat
