# An ordinary build for size, without LTO. It knows nothing of es-inliner.
CXX = clang++
CXXFLAGS = -std=c++17 -Oz -Wall -Werror -ffunction-sections -fdata-sections -MMD -MP
DROP_UNUSED := $(if $(filter Darwin,$(shell uname)),-dead_strip,--gc-sections)
LDFLAGS = -fuse-ld=lld -Wl,$(DROP_UNUSED)
OBJECTS := $(patsubst src/%.cpp,obj/%.o,$(sort $(wildcard src/*.cpp)))

sheet: $(OBJECTS)
	$(CXX) $(LDFLAGS) $(OBJECTS) -o $@

obj/%.o: src/%.cpp
	@mkdir -p obj
	$(CXX) $(CXXFLAGS) -c $< -o $@

-include $(OBJECTS:.o=.d)
