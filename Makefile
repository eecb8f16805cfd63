.PHONY: demo test format protos check

demo:
	python3 run tallfit demo

test:
	python3 run pytest

format:
	python3 run ruff check --fix . run
	python3 run ruff format . run

protos:
	python3 run python protos/generate.py

check:
	.ci/run
