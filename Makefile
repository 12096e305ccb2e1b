# A thin front for CMake.
#
#   make                 the release build: build/kiln and build/libkiln.so
#   make src/a/b.o       one object; make TARGET=name builds one CMake target
#
#   BUILD=folder         where to build
#   OPTIONS=-DNAME=...   options for CMake

BUILD ?= build
VENV ?= build/venv
TARGET ?= all
JOBS ?= $(shell nproc)

GENERATOR = $(if $(wildcard $(BUILD)/CMakeCache.txt),,$(if $(shell command -v ninja),-G Ninja))
CONFIGURATION = -DKILN_VENV=$(abspath $(VENV)) $(OPTIONS)

.PHONY: all configure

all: configure
	@cmake --build $(BUILD) --parallel $(JOBS) --target $(TARGET)

configure:
	@[ "$$(cat $(BUILD)/configuration 2>/dev/null)" = "$(CONFIGURATION)" ] || \
	    { cmake -S . -B $(BUILD) $(GENERATOR) $(CONFIGURATION) && echo "$(CONFIGURATION)" >$(BUILD)/configuration; }

src/%.o: configure
	@cmake --build $(BUILD) --target CMakeFiles/kiln_objects.dir/src/$*.c.o
