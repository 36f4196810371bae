// A snapshot is a count of pages, the state with those of the models, Unicorn's context, and then the pages
// that have been written, in the order of their list.
#include <string.h>

#include "internal.h"

enum { COUNT_SIZE = sizeof(uint64_t) };

static size_t state_size(const Core *core) {
    return offsetof(State, model_states) + core->model_states_size;
}

static size_t pages_offset(const Core *core) {
    return COUNT_SIZE + state_size(core) + core->setup.context_size;
}

size_t core_snapshot_size(Core *core) {
    return pages_offset(core) + (size_t)core->written_count * core->setup.page_size;
}

void core_save(Core *core, uint8_t *snapshot) {
    const Setup *setup = &core->setup;
    const uint64_t count = core->written_count;
    memcpy(snapshot, &count, COUNT_SIZE);
    memcpy(snapshot + COUNT_SIZE, &core->state, state_size(core));
    setup->unicorn.context_save(setup->engine, setup->context);
    memcpy(snapshot + COUNT_SIZE + state_size(core), setup->context, setup->context_size);
    uint8_t *pages = snapshot + pages_offset(core);
    for (size_t index = 0; index < count; index++)
        memcpy(pages + index * setup->page_size, core->written[index].bytes, setup->page_size);
}

void core_restore(Core *core, const uint8_t *snapshot) {
    const Setup *setup = &core->setup;
    const uint8_t *pages = snapshot + pages_offset(core);
    uint64_t count;
    memcpy(&count, snapshot, COUNT_SIZE);
    memcpy(&core->state, snapshot + COUNT_SIZE, state_size(core));
    core->exit = EXIT_NONE;
    core->meter_at = 0;
    core->passed_breakpoint = NOWHERE;
    setup->unicorn.context_restore(setup->engine, snapshot + COUNT_SIZE + state_size(core));
    for (size_t index = 0; index < core->written_count; index++) {
        const WrittenPage *page = &core->written[index];
        const uint8_t *content = index < count ? pages + index * setup->page_size : page->original;
        if (*page->flags & PAGE_EXECUTED && memcmp(page->bytes, content, setup->page_size))
            forget_code(core, page->address, setup->page_size);
        memcpy(page->bytes, content, setup->page_size);
    }
}
