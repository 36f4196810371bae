// A sensor node. It logs a reading every `period` seconds, and serves the requests of sensor_node.toml.
#include "node.h"

enum { PING = 0x01, LOGIN, LOGOUT, MEASURE, LOG_OPEN = 0x10, LOG_READ, LOG_CLOSE };
enum { SET_CONFIG = 0x30, GET_CONFIG, SAVE, UPLOAD_BEGIN = 0x40, UPLOAD_DATA, UPLOAD_FINISH };
enum { REPLY = 0x80, REFUSED = 0xee };
typedef enum { OK, UNKNOWN_TYPE, WRONG_LENGTH, OUT_OF_RANGE, LOCKED, OUT_OF_ORDER, NO_SUCH_HANDLE, BUSY } Status;

enum { PIN = 0x1234, MAX_PERIOD = 3600, MAX_TRIM = 500, MAX_SAMPLES = 64 };
enum { LOG_SIZE = 32, READERS = 4, UPLOAD_SIZE = 256, MAX_POINTS = 16, TABLE_MAGIC = 0x5443, TABLE_HEADER = 4 };

typedef int16_t Conversion(uint16_t raw);

typedef struct {
    Conversion *convert;  // NULL while it is closed
    uint32_t next;
    uint16_t handle;
} Reader;

static Config config;
static bool is_logged_in;
static uint16_t entries[LOG_SIZE];
static uint32_t entry_count;
static Reader readers[READERS];
static uint16_t last_handle;
static struct {
    int32_t size;  // 0 while none is under way
    uint8_t bytes[UPLOAD_SIZE];
} upload;
static int16_t corrections[MAX_POINTS];  // one for each sixteenth of the ADC's range

// A request's body, and the body of its reply.
typedef struct {
    const uint8_t *body;
    size_t size, reply_size;
    uint8_t reply[MAX_PAYLOAD - 1];
} Call;

static uint16_t u16_at(const uint8_t *bytes) {
    return (uint16_t)(bytes[0] | bytes[1] << 8);
}

static uint32_t u32_at(const uint8_t *bytes) {
    return u16_at(bytes) | (uint32_t)u16_at(bytes + 2) << 16;
}

static void reply_u16(Call *call, uint16_t value) {
    call->reply[call->reply_size++] = (uint8_t)value;
    call->reply[call->reply_size++] = (uint8_t)(value >> 8);
}

static int16_t as_raw(uint16_t raw) {
    return (int16_t)raw;
}

static int16_t as_calibrated(uint16_t raw) {
    return (int16_t)(raw + corrections[raw >> 8 & (MAX_POINTS - 1)] + config.trim);
}

static Status ping(Call *call) {
    (void)call;
    return OK;
}

static Status login(Call *call) {
    is_logged_in = u16_at(call->body) == PIN;
    return is_logged_in ? OK : LOCKED;
}

static Status logout(Call *call) {
    (void)call;
    is_logged_in = false;
    upload.size = 0;
    return OK;
}

// The mean of some samples, one for each tick.
static Status measure(Call *call) {
    const uint8_t samples = call->body[0];
    if (samples < 1 || samples > MAX_SAMPLES) return OUT_OF_RANGE;
    uint32_t sum = sensor_read();
    for (uint8_t taken = 1; taken < samples; taken++) {
        for (const uint32_t start = milliseconds(); milliseconds() == start;) sleep_until_interrupt();
        feed_watchdog();
        sum += sensor_read();
    }
    reply_u16(call, (uint16_t)as_calibrated((uint16_t)(sum / samples)));
    return OK;
}

static Status log_open(Call *call) {
    const uint8_t is_calibrated = call->body[0];
    if (is_calibrated > 1) return OUT_OF_RANGE;
    for (Reader *reader = readers; reader < readers + READERS; reader++) {
        if (reader->convert) continue;
        last_handle = (uint16_t)(last_handle * 25173 + 13849);  // so that a stale handle is not soon valid again
        *reader = (Reader){is_calibrated ? as_calibrated : as_raw, 0, last_handle};
        reply_u16(call, reader->handle);
        return OK;
    }
    return BUSY;
}

static Reader *reader_of(uint16_t handle) {
    for (Reader *reader = readers; reader < readers + READERS; reader++) {
        if (reader->convert && reader->handle == handle) return reader;
    }
    return NULL;
}

static Status log_read(Call *call) {
    Reader *reader = reader_of(u16_at(call->body));
    if (!reader) return NO_SUCH_HANDLE;
    if (entry_count - reader->next > LOG_SIZE) reader->next = entry_count - LOG_SIZE;
    for (uint8_t most = call->body[2]; most && reader->next < entry_count; most--) {
        reply_u16(call, (uint16_t)reader->convert(entries[reader->next++ % LOG_SIZE]));
    }
    return OK;
}

static Status log_close(Call *call) {
    Reader *reader = reader_of(u16_at(call->body));
    if (!reader) return NO_SUCH_HANDLE;
    reader->convert = NULL;
    return OK;
}

static Status set_config(Call *call) {
    const uint16_t period = u16_at(call->body);
    const int16_t trim = (int16_t)u16_at(call->body + 2);
    if (period < 1 || period > MAX_PERIOD) return OUT_OF_RANGE;
    if (trim < -MAX_TRIM || trim > MAX_TRIM) return OUT_OF_RANGE;
    config.period = period;
    config.trim = trim;
    return OK;
}

static Status get_config(Call *call) {
    reply_u16(call, config.period);
    reply_u16(call, (uint16_t)config.trim);
    return OK;
}

static Status save(Call *call) {
    (void)call;
    store_save(config);
    return OK;
}

static Status upload_begin(Call *call) {
    const uint16_t size = u16_at(call->body);
    if (size < TABLE_HEADER || size > UPLOAD_SIZE) return OUT_OF_RANGE;
    upload.size = size;
    return OK;
}

static Status upload_data(Call *call) {
    if (!upload.size) return OUT_OF_ORDER;
    const int32_t offset = (int32_t)u32_at(call->body), size = (int32_t)call->size - 4;
    if (offset < 0 || offset > upload.size - size) return OUT_OF_RANGE;
    for (int32_t at = 0; at < size; at++) upload.bytes[offset + at] = call->body[4 + at];
    return OK;
}

// A calibration table is its magic, a count, and that many corrections. The reply says how many were taken.
static Status upload_finish(Call *call) {
    if (!upload.size) return OUT_OF_ORDER;
    uint16_t points = u16_at(upload.bytes) == TABLE_MAGIC ? u16_at(upload.bytes + 2) : 0;
    if (points > MAX_POINTS || TABLE_HEADER + 2 * points > upload.size) points = 0;
    for (uint16_t at = 0; at < points; at++) corrections[at] = (int16_t)u16_at(upload.bytes + TABLE_HEADER + 2 * at);
    upload.size = 0;
    reply_u16(call, points);
    return OK;
}

static const struct {
    uint8_t type, least_size, most_size;
    bool needs_login;
    Status (*run)(Call *);
} REQUESTS[] = {
    {PING, 0, 0, false, ping},
    {LOGIN, 2, 2, false, login},
    {LOGOUT, 0, 0, false, logout},
    {MEASURE, 1, 1, false, measure},
    {LOG_OPEN, 1, 1, false, log_open},
    {LOG_READ, 3, 3, false, log_read},
    {LOG_CLOSE, 2, 2, false, log_close},
    {SET_CONFIG, 4, 4, true, set_config},
    {GET_CONFIG, 0, 0, false, get_config},
    {SAVE, 0, 0, true, save},
    {UPLOAD_BEGIN, 2, 2, true, upload_begin},
    {UPLOAD_DATA, 5, MAX_PAYLOAD - 1, true, upload_data},
    {UPLOAD_FINISH, 0, 0, true, upload_finish},
};

static Status dispatch(uint8_t type, Call *call) {
    for (size_t index = 0; index < sizeof REQUESTS / sizeof *REQUESTS; index++) {
        if (REQUESTS[index].type != type) continue;
        if (call->size < REQUESTS[index].least_size || call->size > REQUESTS[index].most_size) return WRONG_LENGTH;
        return REQUESTS[index].needs_login && !is_logged_in ? LOCKED : REQUESTS[index].run(call);
    }
    return UNKNOWN_TYPE;
}

void serve(uint8_t type, const uint8_t *body, size_t size) {
    Call call;
    call.body = body;
    call.size = size;
    call.reply_size = 0;
    const uint8_t status = (uint8_t)dispatch(type, &call);
    if (status == OK) {
        link_send(REPLY | type, call.reply, call.reply_size);
    } else {
        link_send(REFUSED, &status, 1);
    }
}

_Noreturn void run_node(void) {
    if (!store_load(&config)) config = (Config){.period = 60, .trim = 0};
    board_start();
    for (uint32_t logged_at = 0;;) {
        feed_watchdog();
        if (!entry_count || milliseconds() - logged_at >= config.period * 1000u) {
            logged_at = milliseconds();
            entries[entry_count++ % LOG_SIZE] = sensor_read();
        }
        uint8_t byte;
        if (uart_read(&byte)) {
            link_receive(byte);
        } else {
            sleep_until_interrupt();
        }
    }
}
