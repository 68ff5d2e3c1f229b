// The Verilated design as a board, from a random state. It knows nothing of registers or beats.
#include "platform.h"

#include <cstdlib>
#include <deque>
#include <vector>

#include "Vsampler.h"

static Vsampler *dut;
static std::deque<uint8_t> sending;
static struct Sink {
    std::vector<uint8_t> open;
    std::deque<std::vector<uint8_t>> frames;
    void take(uint64_t data, int keep, bool last) {
        for (int n = 0; keep >> n & 1; n++) open.push_back(data >> 8 * n);
        if (last) frames.push_back(open), open.clear();
    }
} sinks[5];

#define TAKE(n, p) \
    if (dut->p##_tvalid && dut->p##_tready) sinks[n].take(dut->p##_tdata, dut->p##_tkeep, dut->p##_tlast)

static void tick() {
    static int cycles;
    if (++cycles > 100000) std::exit(9);
    size_t size = std::min<size_t>(sending.size(), 8);
    dut->s_axis_points_tvalid = size > 0;
    dut->s_axis_points_tlast = size == sending.size();
    dut->s_axis_points_tkeep = (1 << size) - 1;
    dut->s_axis_points_tdata = 0;
    for (size_t n = 0; n < size; n++) dut->s_axis_points_tdata |= uint64_t{sending[n]} << 8 * n;
    dut->clk = 0;
    dut->eval();
    if (dut->s_axis_points_tready) sending.erase(sending.begin(), sending.begin() + size);
    TAKE(0, m_axis_neighbors);
    TAKE(1, m_axis_near);
    TAKE(2, m_axis_mixed);
    dut->clk = 1;
    dut->eval();
}

uint32_t bus_read(void *, uint32_t offset) {
    dut->s_axil_araddr = offset;
    for (dut->s_axil_arvalid = 1; !dut->s_axil_arready;) tick();
    tick();
    for (dut->s_axil_arvalid = 0; !dut->s_axil_rvalid;) tick();
    if (dut->s_axil_rresp) std::exit(8);
    uint32_t word = dut->s_axil_rdata;
    tick();
    return word;
}

void bus_write(void *, uint32_t offset, uint32_t word) {
    dut->s_axil_awaddr = offset, dut->s_axil_wdata = word, dut->s_axil_wstrb = 15;
    for (dut->s_axil_awvalid = dut->s_axil_wvalid = 1; !dut->s_axil_awready;) tick();
    tick();
    for (dut->s_axil_awvalid = dut->s_axil_wvalid = 0; !dut->s_axil_bvalid;) tick();
    if (dut->s_axil_bresp) std::exit(8);
    tick();
}

void dma_send(const uint8_t *bytes, size_t size) { sending.assign(bytes, bytes + size); }

size_t dma_receive(int output, uint8_t *bytes) {
    auto &frames = sinks[output].frames;
    while (frames.empty()) tick();
    size_t size = std::copy(frames.front().begin(), frames.front().end(), bytes) - bytes;
    frames.pop_front();
    return size;
}

void wait_for_interrupt() {
    do tick(); while (!dut->irq);
}

int main() {
    Verilated::randReset(2);
    dut = new Vsampler;
    dut->s_axil_awvalid = dut->s_axil_wvalid = dut->s_axil_arvalid = dut->s_axis_weights_tvalid = 0;
    dut->s_axil_bready = dut->s_axil_rready = 1;
    dut->m_axis_neighbors_tready = dut->m_axis_near_tready = dut->m_axis_mixed_tready = 1;
    dut->m_axis_first_tready = dut->m_axis_compact_overflow_tready = 1;
    dut->rst = 1;
    tick();
    dut->rst = 0;
    return program();
}
