#include "report.h"
#include "runner.h"

#include <signal.h>
#include <stdio.h>

static volatile sig_atomic_t interrupted;

/* A second Ctrl-C ends the process as usual. */
static void interrupt(int number) {
    interrupted = 1;
    signal(number, SIG_DFL);
}

typedef struct watching {
    kiln_tune_progress last;
    double shown; /* seconds */
} watching;

static bool watch(void *data, const kiln_tune_progress *p) {
    watching *w = data;
    w->last = *p;
    if (p->seconds >= w->shown + 2) {
        say("%.0f s: tried %zu of %zu schedules; a run takes %.1f µs, from %.1f", p->seconds, p->tried,
            p->planned, p->best_microseconds, p->first_microseconds);
        w->shown = p->seconds;
    }
    return !interrupted;
}

static bool tune(runner *r, const options *o) {
    watching w = {0};
    kiln_tune_options settings = {.budget_seconds = o->budget, .progress = watch, .progress_data = &w};
    signal(SIGINT, interrupt);
    if (!succeeded(kiln_model_tune(r->model, r->inputs, r->description->input_count, &settings)) ||
        !runner_run(r))
        return false;
    const kiln_tune_progress *p = &w.last;
    if (interrupted)
        say("interrupted; the schedules chosen so far are kept");
    runner_show_setting(r, o);
    if (p->kernels == 0) {
        puts("This device has no schedules to choose among.");
        return true;
    }
    printf("Tried %zu of %zu schedules for %zu kernels in %.1f s.\n", p->tried, p->planned, p->kernels,
           p->seconds);
    if (p->rejected)
        printf("%zu gave other results, and were passed over.\n", p->rejected);
    printf("A run took %.1f µs, and now takes %.1f µs.\n", p->first_microseconds, p->best_microseconds);
    return true;
}

static bool run_tune(const options *o) {
    return with_runner(o, true, tune);
}

const command tune_command = {
    .name = "tune",
    .operand = "MODEL",
    .summary = "Find faster schedules for a model's kernels",
    .details = "The choices go to the cache, where later runs find them. Ctrl-C keeps those made so far. "
               "Inputs are taken as by 'kiln bench'.",
    .takes = TAKES_DEVICE | TAKES_INPUTS | TAKES_SHAPES | TAKES_TUNING,
    .run = run_tune,
};
