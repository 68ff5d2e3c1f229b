/* What a board gives a program: register accesses, DMA and an interrupt line. */
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
uint32_t bus_read(void *context, uint32_t offset);
void bus_write(void *context, uint32_t offset, uint32_t word);
void dma_send(const uint8_t *bytes, size_t size);
/* Waits for the next frame of the output with this number, and gives its size. */
size_t dma_receive(int output, uint8_t *bytes);
void wait_for_interrupt(void);
int program(void);
#ifdef __cplusplus
}
#endif
