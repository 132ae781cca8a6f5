/* All that kernels need of a C library, on a bare PC. The disk holds the program, and then its output. */
#include <stddef.h>
#include <stdint.h>

enum { SECTOR = 512, DATA = 0x1f0, STATUS = 0x1f7, BUSY = 0x80, READ = 0x20, WRITE = 0x30 };

extern char program_start[], program_end[], heap_start[];
int main(void);

static char *heap = heap_start;
static size_t allocations;

static void out(uint16_t port, uint8_t byte) { __asm__ volatile("outb %0, %1" ::"a"(byte), "d"(port)); }

static void wait_for_disk(void) {
    uint8_t status;
    do __asm__ volatile("inb %1, %0" : "=a"(status) : "d"(STATUS));
    while (status & BUSY);
}

static void transfer(uint8_t command, const char *memory, size_t size) {
    for (size_t sector = 0; sector * SECTOR < size; sector++) {
        size_t words = SECTOR / 4;
        if (sector % 256 == 0) { /* One command moves up to 256 sectors; 0 stands for that. */
            size_t left = (size + SECTOR - 1) / SECTOR - sector;
            uint8_t registers[] = {left < 256 ? left : 0, sector, sector >> 8, sector >> 16, 0xe0, command};
            for (int i = 0; i < 6; i++) out(DATA + 2 + i, registers[i]);
        }
        wait_for_disk();
        if (command == READ)
            __asm__ volatile("rep insl" : "+D"(memory), "+c"(words) : "d"(DATA) : "memory");
        else
            __asm__ volatile("rep outsl" : "+S"(memory), "+c"(words) : "d"(DATA) : "memory");
        wait_for_disk();
    }
}

void start(void) {
    transfer(READ, program_start, program_end - program_start);
    main();
    for (const char *word = "Shutdown"; *word; word++) out(0x8900, *word);
    for (;;) continue;
}

long write(int file, const char *data, size_t size) {
    transfer(WRITE, data, size);
    return size;
}

void *memset(void *start, int byte, size_t size) {
    void *to = start;
    __asm__ volatile("rep stosb" : "+D"(to), "+c"(size) : "a"(byte) : "memory");
    return start;
}

void *memcpy(void *start, const void *from, size_t size) {
    void *to = start;
    __asm__ volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(size) : : "memory");
    return start;
}

/* Aligned no better than C promises, and full of rubbish. */
void *malloc(size_t size) {
    char *block = heap + 16;
    heap = block + (size + 15) / 16 * 16;
    allocations++;
    return memset(block, 0xa5, size);
}

void free(void *block) {
    if (--allocations == 0) heap = heap_start;
}

/* By the x87's own instructions: within an ulp of any C library. */
double exp(double x) { return __builtin_expl(x < -800 ? -800 : x > 800 ? 800 : x); }
float expf(float x) { return exp(x); }

double log1p(double x) {
    long double result;
    if (-0.25 < x && x < 0.25)
        __asm__("fldln2; fxch; fyl2xp1" : "=t"(result) : "0"((long double)x) : "st(7)");
    else
        __asm__("fldln2; fxch; fyl2x" : "=t"(result) : "0"(1.0L + x) : "st(7)");
    return result;
}

float log1pf(float x) { return log1p(x); }
