/* Runs the points on stdin twice, with another `reach` the second time, by the driver alone. */
#include <stdio.h>

#include "platform.h"
#include "sampler.h"

#define MOST 64
#define CHECK(condition) if (!(condition)) return __LINE__

static sampler_in_points_values points[MOST];
static sampler_grid grid = SAMPLER_GRID;
static uint8_t bytes[SAMPLER_OUT_NEAR_BYTES(MOST) * 2];

/* Prints a line for each valid token of an output: a label, its place and three values. */
#define SHOW(number, port, a, b, c) do { \
    port##_token tokens[MOST]; \
    port##_values v; \
    size_t count = port##_unpack(bytes, dma_receive(number, bytes), tokens, MOST); \
    for (size_t n = 0; n < count; n++) { \
        port##_scale(&grid, &tokens[n], n, &v); \
        if (v.valid) printf("%d %d %zu %.17g %.17g %.17g\n", \
                            frame, number, port##_place(&tokens[n], n), a, b, c); \
    } \
} while (0)

int program(void)
{
    const sampler_device device = { bus_read, bus_write, NULL };
    sampler_in_points_token sent[MOST];
    sampler_parameters parameters;
    sampler_counters counters;
    double lowest[3] = { 1e9, 1e9, 1e9 }, p[3];
    size_t size = 0;

    for (; size < MOST && scanf("%lf %lf %lf", &p[0], &p[1], &p[2]) == 3; size++) {
        points[size] = (sampler_in_points_values){ true, p[0], p[1], p[2] };
        for (int axis = 0; axis < 3; axis++) if (p[axis] < lowest[axis]) lowest[axis] = p[axis];
    }
    CHECK(sampler_probe(&device) && sampler_fit_origin(&grid, lowest));
    for (size_t n = 0; n < size; n++) CHECK(sampler_in_points_quantise(&grid, &points[n], &sent[n]));
    sampler_enable_interrupts(&device, SAMPLER_IRQ_FRAME_DONE);
    sampler_default_parameters(&parameters);

    for (int frame = 0; frame < 2; frame++) {
        /* The first frame finds tables that were loaded with other bytes, and then again. */
        if (frame == 0) CHECK(sampler_load_tables(&device, bytes, SAMPLER_TABLE_BYTES));
        CHECK(sampler_load_tables(&device, sampler_tables, sizeof sampler_tables));
        CHECK(sampler_set_parameters(&device, &grid, &parameters));
        dma_send(bytes, sampler_in_points_pack(sent, size, bytes));
        wait_for_interrupt();
        CHECK(sampler_take_events(&device) & SAMPLER_IRQ_FRAME_DONE);
        SHOW(0, sampler_out_neighbors, v.index[0], v.index[1], v.index[2]);
        SHOW(1, sampler_out_near, v.x, v.y, v.z);
        SHOW(2, sampler_out_mixed, v.features[0], v.features[1], 0.0);
        parameters.reach = 0.29;
    }
    sampler_read_counters(&device, &counters);
    CHECK(counters.frames_started == 2 && counters.frames_done == 2);

    parameters.reach = 1e9;
    CHECK(!sampler_set_parameters(&device, &grid, &parameters));
    points[0].x = lowest[0] - 1;
    CHECK(!sampler_in_points_quantise(&grid, &points[0], &sent[0]));
    return 0;
}
