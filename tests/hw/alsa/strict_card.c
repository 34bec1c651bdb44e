/* An ALSA plugin that behaves as a cheap USB microphone does, which ALSA's own plugins can't:
 * packed 24-bit stereo at 16 kHz and nothing else, a real overrun, and a mixer.
 *
 * A sample is the Unix time of its frame, counted in frames modulo 2^23: positive on the left
 * channel, negative on the right. The card overruns when it finds the file $STRICT_CARD/overrun.
 * While $STRICT_CARD/eager exists it hands over less than a block at a time, as a card with short
 * periods does, and PortAudio then fails to pass an overrun on.
 * The mixer keeps one byte a control in $STRICT_CARD/mixer. */
#include <alsa/asoundlib.h>
#include <alsa/control_external.h>
#include <alsa/pcm_external.h>
#include <sys/timerfd.h>

#define RATE 16000

static const char *state(const char *name) {
    static char path[4096];
    snprintf(path, sizeof path, "%s/%s", getenv("STRICT_CARD"), name);
    return path;
}

static int is_eager(void) { return access(state("eager"), F_OK) == 0; }

static long long first_frame;

static long long frame_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * (long long)RATE + now.tv_nsec / (1000000000 / RATE);
}

static int start(snd_pcm_ioplug_t *io) {
    struct itimerspec tick = {{0, 5000000}, {0, 5000000}};
    first_frame = frame_now();
    return timerfd_settime(io->poll_fd, 0, &tick, NULL);
}

static int stop(snd_pcm_ioplug_t *io) { return 0; }

static snd_pcm_sframes_t pointer(snd_pcm_ioplug_t *io) {
    if (io->state != SND_PCM_STATE_RUNNING) return 0;
    if (unlink(state("overrun")) == 0) {
        if (is_eager()) usleep(150000);
        return -EPIPE;
    }
    /* It overruns only when told to, however busy the machine is. */
    long long now = frame_now(), full = first_frame + io->appl_ptr + io->buffer_size - 1;
    return ((now < full ? now : full) - first_frame) % io->buffer_size;
}

static snd_pcm_sframes_t transfer(snd_pcm_ioplug_t *io, const snd_pcm_channel_area_t *areas,
                                  snd_pcm_uframes_t offset, snd_pcm_uframes_t size) {
    char *out = (char *)areas->addr + offset * 6;
    for (snd_pcm_uframes_t n = 0; n < size; n++, out += 6) {
        int left = (first_frame + io->appl_ptr + n) % (1 << 23), right = -left;
        memcpy(out, &left, 3);
        memcpy(out + 3, &right, 3);
    }
    return size;
}

static int revents(snd_pcm_ioplug_t *io, struct pollfd *fds, unsigned count, unsigned short *out) {
    long long ticks;
    int has_period = frame_now() - first_frame - io->appl_ptr >= io->period_size;
    *out = read(io->poll_fd, &ticks, sizeof ticks) > 0 && (has_period || is_eager()) ? POLLIN : 0;
    return 0;
}

SND_PCM_PLUGIN_DEFINE_FUNC(strict) {
    static const snd_pcm_ioplug_callback_t calls = {
        .start = start, .stop = stop, .pointer = pointer, .transfer = transfer,
        .poll_revents = revents};
    unsigned access = SND_PCM_ACCESS_MMAP_INTERLEAVED, format = SND_PCM_FORMAT_S24_3LE;
    if (stream != SND_PCM_STREAM_CAPTURE) return -ENOENT;
    snd_pcm_ioplug_t *io = calloc(1, sizeof *io);
    *io = (snd_pcm_ioplug_t){
        .version = SND_PCM_IOPLUG_VERSION, .name = "strict", .callback = &calls,
        .flags = SND_PCM_IOPLUG_FLAG_MONOTONIC, /* As a kernel driver's time stamps are. */
        .poll_fd = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK), .poll_events = POLLIN};
    int error = snd_pcm_ioplug_create(io, name, stream, mode);
    if (error) return error;
    snd_pcm_ioplug_set_param_list(io, SND_PCM_IOPLUG_HW_ACCESS, 1, &access);
    snd_pcm_ioplug_set_param_list(io, SND_PCM_IOPLUG_HW_FORMAT, 1, &format);
    snd_pcm_ioplug_set_param_minmax(io, SND_PCM_IOPLUG_HW_CHANNELS, 2, 2);
    snd_pcm_ioplug_set_param_minmax(io, SND_PCM_IOPLUG_HW_RATE, RATE, RATE);
    snd_pcm_ioplug_set_param_minmax(io, SND_PCM_IOPLUG_HW_PERIOD_BYTES, 96, 96000);
    snd_pcm_ioplug_set_param_minmax(io, SND_PCM_IOPLUG_HW_PERIODS, 2, 16);
    *pcmp = io->pcm;
    return 0;
}
SND_PCM_PLUGIN_SYMBOL(strict);

static const struct { const char *name; int type; } controls[] = {
    {"Mic Capture Volume", SND_CTL_ELEM_TYPE_INTEGER},
    {"Auto Gain Control", SND_CTL_ELEM_TYPE_BOOLEAN},
    {"ALC Function", SND_CTL_ELEM_TYPE_ENUMERATED},
    {"Mic Playback Volume", SND_CTL_ELEM_TYPE_INTEGER},
};

static int count(snd_ctl_ext_t *ext) { return sizeof controls / sizeof *controls; }

static int list(snd_ctl_ext_t *ext, unsigned key, snd_ctl_elem_id_t *id) {
    snd_ctl_elem_id_set_interface(id, SND_CTL_ELEM_IFACE_MIXER);
    snd_ctl_elem_id_set_name(id, controls[key].name);
    return 0;
}

static snd_ctl_ext_key_t find(snd_ctl_ext_t *ext, const snd_ctl_elem_id_t *id) {
    return snd_ctl_elem_id_get_numid(id) - 1;
}

static int describe(snd_ctl_ext_t *ext, snd_ctl_ext_key_t key, int *type, unsigned *access,
                    unsigned *values) {
    *type = controls[key].type, *access = SND_CTL_EXT_ACCESS_READWRITE, *values = 1;
    return 0;
}

static int range(snd_ctl_ext_t *ext, snd_ctl_ext_key_t key, long *min, long *max, long *step) {
    *min = 0, *max = 30, *step = 1;
    return 0;
}

static int choices(snd_ctl_ext_t *ext, snd_ctl_ext_key_t key, unsigned *items) {
    *items = 2;
    return 0;
}

static int choice(snd_ctl_ext_t *ext, snd_ctl_ext_key_t key, unsigned item, char *name, size_t max) {
    snprintf(name, max, "%s", item ? "Stereo" : "Off");
    return 0;
}

static int mixer;

static int get(snd_ctl_ext_t *ext, snd_ctl_ext_key_t key, long *value) {
    *value = 0;
    return pread(mixer, value, 1, key) - 1;
}

static int set(snd_ctl_ext_t *ext, snd_ctl_ext_key_t key, long *value) {
    return pwrite(mixer, value, 1, key);
}

SND_CTL_PLUGIN_DEFINE_FUNC(strict) {
    static const snd_ctl_ext_callback_t calls = {
        .elem_count = count, .elem_list = list, .find_elem = find, .get_attribute = describe,
        .get_integer_info = range, .get_enumerated_info = choices, .get_enumerated_name = choice,
        .read_integer = get, .read_enumerated = (void *)get,
        .write_integer = set, .write_enumerated = (void *)set};
    snd_ctl_ext_t *ext = calloc(1, sizeof *ext);
    *ext = (snd_ctl_ext_t){.version = SND_CTL_EXT_VERSION, .poll_fd = -1, .callback = &calls};
    mixer = open(state("mixer"), O_RDWR);
    int error = snd_ctl_ext_create(ext, name, mode);
    *handlep = ext->handle;
    return error;
}
SND_CTL_PLUGIN_SYMBOL(strict);
