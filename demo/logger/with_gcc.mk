# The same program as an ordinary build for size with gcc.
CC = gcc
CFLAGS = -std=c11 -Os -Wall -Wextra -Werror -ffunction-sections -fdata-sections -MMD -MP
OBJECTS := $(patsubst src/%.c,obj/%.o,$(sort $(wildcard src/*.c)))

logger: $(OBJECTS)
	$(CC) -Wl,--gc-sections $(OBJECTS) -o $@

obj/%.o: src/%.c
	@mkdir -p obj
	$(CC) $(CFLAGS) -c $< -o $@

-include $(OBJECTS:.o=.d)
