// Takes memory until the kernel kills it.
#include <stdlib.h>

enum { BLOCK = 8 << 20, PAGE = 4096 };

int main(void)
{
	for (;;) {
		volatile char *block = malloc(BLOCK);
		if (!block)
			return 1;
		for (int offset = 0; offset < BLOCK; offset += PAGE)
			block[offset] = 1;
	}
}
