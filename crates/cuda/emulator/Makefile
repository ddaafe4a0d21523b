# `run` calls this with BUILD, a folder for these very sources.
BUILD = $(CALLA_EMULATOR_BUILD)
CXXFLAGS = -std=c++20 -O2 -g1 -fPIC -march=x86-64-v3 -fno-strict-aliasing -fno-semantic-interposition -Wall -Wextra -Iinclude
DRIVER = $(patsubst src/%.cpp,$(BUILD)/%.o,$(filter-out src/nvrtc.cpp,$(wildcard src/*.cpp)))
# Callers probe for a library by opening and closing it, which must not unload the device's thread.
LINK = $(CXX) -shared -Wl,-z,nodelete,-z,defs,-Bsymbolic-functions,-soname,$(@F) -o $@ $^

$(BUILD)/complete: $(BUILD)/libcuda.so $(BUILD)/libnvrtc.so.13
	cp -r include $(BUILD)/
	touch $@

$(BUILD)/libcuda.so: $(DRIVER)
	$(LINK)

$(BUILD)/libnvrtc.so.13: $(BUILD)/nvrtc.o
	$(LINK)

# Only the code that runs for each instruction is worth the time to optimise.
$(addprefix $(BUILD)/,device.o memory.o module.o nvrtc.o stream.o): CXXFLAGS += -O0

$(BUILD)/%.o: src/%.cpp
	$(CXX) $(CXXFLAGS) -c -o $@ $<

check: $(BUILD)/check
	$< checks ../kernels

$(BUILD)/check: checks/main.cpp
	$(CXX) $(CXXFLAGS) -O0 -o $@ $< $(BUILD)/libcuda.so $(BUILD)/libnvrtc.so.13

.PHONY: check
