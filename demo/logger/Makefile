# An ordinary build for size, with full LTO. It knows nothing of es-inliner.
CC = clang
CFLAGS = -std=c11 -Oz -flto -Wall -Wextra -Werror -ffunction-sections -fdata-sections -MMD -MP
DROP_UNUSED := $(if $(filter Darwin,$(shell uname)),-dead_strip,--gc-sections)
LDFLAGS = -flto -fuse-ld=lld -Wl,$(DROP_UNUSED) -Wl,--icf=all
OBJECTS := $(patsubst src/%.c,obj/%.o,$(sort $(wildcard src/*.c)))

logger: $(OBJECTS)
	$(CC) $(LDFLAGS) $(OBJECTS) -o $@

obj/%.o: src/%.c
	@mkdir -p obj
	$(CC) $(CFLAGS) -c $< -o $@

-include $(OBJECTS:.o=.d)
