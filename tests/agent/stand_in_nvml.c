/* A stand-in for libnvidia-ml.so.1. It answers from the file `plan` in its own folder.
 *
 * Each line is a name and a value, as in `0.celsius 61` for the first card. The value `!15` is an
 * error code, and `hang` never returns. A name that is missing is not supported.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { NODE = 0, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, WRONG_VERSION = 25 };
typedef unsigned long long u64;
typedef long Card; /* the index plus 1 */

static int text(Card card, const char *name, char *value) {
    char path[4096], key[64], line[256];
    Dl_info self;
    dladdr((void *)text, &self);
    strcpy(strrchr(strcpy(path, self.dli_fname), '/'), "/plan");
    int length = card ? sprintf(key, "%ld.%s ", card - 1, name) : sprintf(key, "%s ", name);
    int status = NOT_SUPPORTED;
    FILE *plan = fopen(path, "r");
    while (status && fgets(line, sizeof line, plan)) status = strncmp(line, key, length) ? status : 0;
    fclose(plan);
    if (status) return status;
    char *found = strtok(line + length, "\n");
    if (!strcmp(found, "hang")) sleep(600);
    if (*found == '!') return atoi(found + 1);
    strcpy(value, found);
    return 0;
}

static int wide(Card card, const char *name, u64 *value) {
    char found[256];
    int status = text(card, name, found);
    if (!status) *value = strtoull(found, NULL, 10);
    return status;
}

static int number(Card card, const char *name, unsigned *value) {
    u64 found;
    int status = wide(card, name, &found);
    if (!status) *value = found;
    return status;
}

static int outcome(Card card, const char *name) {
    char unused[256];
    int status = text(card, name, unused);
    return status == NOT_SUPPORTED ? 0 : status;
}

#define TEXT(call, name) int nvmlDeviceGet##call(Card c, char *v) { return text(c, name, v); }
#define NUMBER(call, name) int nvmlDeviceGet##call(Card c, unsigned *v) { return number(c, name, v); }
TEXT(UUID, "uuid")
TEXT(Name, "model")
TEXT(Serial, "serial")
NUMBER(PerformanceState, "state")
NUMBER(CurrPcieLinkWidth, "width")
NUMBER(MaxPcieLinkGeneration, "generation")
NUMBER(PcieReplayCounter, "replays")

int nvmlInitWithFlags(unsigned flags) { return outcome(NODE, "init"); }
int nvmlShutdown(void) { return 0; }
int nvmlSystemGetDriverVersion(char *version) { return text(NODE, "driver", version); }
int nvmlDeviceGetCount_v2(unsigned *count) { return number(NODE, "count", count); }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Card *card) {
    return outcome(*card = index + 1, "handle");
}

int nvmlDeviceGetPciInfo_v3(Card card, struct { char id[16]; unsigned domain, bus; } *info) {
    return number(card, "bus", &info->bus);
}

int nvmlDeviceGetTemperatureThreshold(Card card, int kind, unsigned *celsius) {
    return number(card, kind == 3 ? "max_celsius" : kind == 1 ? "slowdown_celsius" : "", celsius);
}

int nvmlDeviceGetTotalEccErrors(Card card, int is_uncorrected, int is_aggregate, u64 *count) {
    return is_aggregate ? INVALID_ARGUMENT : wide(card, is_uncorrected ? "ecc" : "corrected", count);
}

int nvmlDeviceGetSramEccErrorStatus(Card card, struct { u64 counts[12]; unsigned worn; } *status) {
    return number(card, "sram", &status->worn);
}

int nvmlDeviceGetRemappedRows(Card card, void *a, void *b, unsigned *pending, unsigned *failed) {
    number(card, "remap_pending", pending);
    return number(card, "remap_failed", failed);
}

int nvmlDeviceGetNvLinkState(Card card, unsigned link, unsigned *is_up) {
    char links[256]; /* one digit for each link */
    int status = text(card, "nvlinks", links);
    if (status || link >= strlen(links)) return status ? status : INVALID_ARGUMENT;
    *is_up = links[link] == '1';
    return 0;
}

struct Field { unsigned id, scope; u64 time, latency; int type, status; u64 value; };

int nvmlDeviceGetFieldValues(Card card, int count, struct Field *fields) {
    for (struct Field *field = fields; field < fields + count; field++) {
        unsigned id = field->id;
        const char *name =
            id == 230 ? "recovery" : id == 52 ? "nvlink_replays" : id == 59 ? "nvlink_recoveries" : "";
        field->value = 77; /* meaningless unless the status is 0 */
        field->status = wide(card, name, &field->value);
    }
    return 0;
}

struct Fabric { char cluster[16]; unsigned status, clique, state; };

static int fabric(Card card, struct Fabric *info) {
    number(card, "fabric_status", &info->status);
    return number(card, "fabric_state", &info->state);
}

/* A driver has either the current calls or those that they have replaced. */
#ifdef OLD_DRIVER
int nvmlDeviceGetGpuFabricInfo(Card card, struct Fabric *info) { return fabric(card, info); }
int nvmlDeviceGetCurrentClocksThrottleReasons(Card c, u64 *v) { return wide(c, "reasons", v); }
int nvmlDeviceGetTemperature(Card c, int sensor, unsigned *v) { return number(c, "celsius", v); }
#else
int nvmlDeviceGetGpuFabricInfoV(Card card, struct { unsigned version; struct Fabric info; } *v2) {
    return v2->version == 0x02000024 ? fabric(card, &v2->info) : WRONG_VERSION;
}
int nvmlDeviceGetCurrentClocksEventReasons(Card c, u64 *v) { return wide(c, "reasons", v); }
int nvmlDeviceGetTemperatureV(Card card, struct { unsigned version, sensor, celsius; } *reading) {
    return number(card, "celsius", &reading->celsius);
}
#endif
