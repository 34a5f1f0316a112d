# An ordinary size-optimised build, which knows nothing of es-inliner. run.sh sets CXX and OUT.
OUT ?= ../build/demo/plain
CXXFLAGS = -std=c++17 -Oz -Wall -Werror -ffunction-sections -fdata-sections -MMD -MP
LDFLAGS ?= -fuse-ld=lld -Wl,--gc-sections -s
OBJECTS := $(patsubst src/%.cpp,$(OUT)/%.o,$(sort $(wildcard src/*.cpp)))

$(OUT)/sheet: $(OBJECTS)
	$(CXX) $(LDFLAGS) $(OBJECTS) -o $@

$(OUT)/%.o: src/%.cpp
	@mkdir -p $(OUT)
	$(CXX) $(CXXFLAGS) -c $< -o $@

-include $(OBJECTS:.o=.d)
