#include "device/machine.h"

#include <pthread.h>
#include <signal.h>

static int forks;

static void count_fork(void) {
    forks++;
}

static void watch_forks(void) {
    pthread_atfork(count_fork, NULL, NULL);
}

TestSuite(available, .init = watch_forks);

/* One digit for each device. */
static const char *available(const char *min_free) {
    static char digits[GPUPOOL_MAX_DEVICES + 1];
    int devices[GPUPOOL_MAX_DEVICES], count;
    OK(gpupool_available_devices(min_free, devices, GPUPOOL_MAX_DEVICES, &count));
    for (int i = 0; i < count; i++)
        digits[i] = (char)('0' + devices[i]);
    digits[count] = '\0';
    return digits;
}

static gpupool_device_state state_of(int device) {
    gpupool_device_state states[GPUPOOL_MAX_DEVICES];
    int count;
    OK(gpupool_survey_devices(NULL, states, GPUPOOL_MAX_DEVICES, &count));
    cr_assert_lt(device, count);
    return states[device];
}

static void assert_cuda_untouched(void) {
    int count;
    cr_assert_eq(cuDeviceGetCount(&count), CUDA_ERROR_NOT_INITIALIZED);
    cr_assert_eq(gpupool_sim_get_counters(0).contexts_made, 0);
}

Test(available, needs_only_nvml_for_equal_cards) {
    use_machine("devices:5,0.busy:4GiB,2.processes:1,3.mode:prohibited");
    cr_assert_str_eq(available(NULL), "14");
    cr_assert_eq(state_of(0).availability, GPUPOOL_DEVICE_LOW_MEMORY);
    cr_assert_eq(state_of(2).availability, GPUPOOL_DEVICE_BUSY);
    cr_assert_eq(state_of(3).availability, GPUPOOL_DEVICE_FAILED);
    cr_assert_eq(forks, 0);
    assert_cuda_untouched();
}

Test(available, the_drivers_reserve_does_not_count_against_a_small_card) {
    use_machine("devices:3,capacity:16GiB,1.busy:318MiB,2.busy:319MiB");
    cr_assert_str_eq(available(NULL), "01");
}

Test(available, the_threshold_is_a_share_or_a_size) {
    use_machine("devices:3,capacity:10720MiB,1.busy:5GiB,2.busy:8GiB");
    cr_assert_str_eq(available("100%"), "0");
    cr_assert_str_eq(available("50%"), "0");
    cr_assert_str_eq(available("49.9 %"), "01");
    cr_assert_str_eq(available("5GiB"), "01");
    cr_assert_str_eq(available("0"), "012");
    int count;
    for (const char **bad = (const char *[]){"", "%", "101%", "-1%", "5%%", "lots", NULL}; *bad;
         bad++)
        cr_assert_eq(gpupool_available_devices(*bad, NULL, 0, &count),
                     GPUPOOL_ERROR_INVALID_ARGUMENT, "%s", *bad);
}

Test(available, a_short_array_still_gets_the_count) {
    int devices[2] = {-1, -1}, count;
    use_machine("devices:4,0.processes:200");
    OK(gpupool_available_devices(NULL, devices, 1, &count));
    cr_assert(count == 3 && devices[0] == 1 && devices[1] == -1);
    cr_assert_eq(state_of(0).processes, 200);
}

Test(available, follows_cudas_order_and_leaves_it_unstarted) {
    use_machine("devices:3,order:reversed,0.processes:1");
    signal(SIGCHLD, SIG_IGN);
    cr_assert_str_eq(available(NULL), "01");
    cr_assert_eq(forks, 1);
    setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID", 1);
    cr_assert_str_eq(available(NULL), "12");
    cr_assert_eq(forks, 1);
    assert_cuda_untouched();
}

Test(available, uuids_settle_the_order_without_cuda) {
    char list[128];
    use_machine("devices:3,order:reversed,0.processes:1");
    snprintf(list, sizeof list, "%s,%.12s", state_of(2).uuid, state_of(0).uuid);
    setenv("CUDA_VISIBLE_DEVICES", list, 1);
    forks = 0;
    cr_assert_str_eq(available(NULL), "1");
    cr_assert_eq(forks, 0);
}

Test(available, a_failing_device_is_reported_beside_the_others) {
    use_machine("devices:3,1.failing:1");
    cr_assert_str_eq(available(NULL), "02");
    gpupool_device_state state = state_of(1);
    cr_assert_eq(state.availability, GPUPOOL_DEVICE_FAILED);
    HAS(state.reason, "GPU is lost");
    assert_cuda_untouched();
}

Test(available, a_lost_device_shifts_cudas_numbers) {
    use_machine("devices:3,0.lost:1,2.processes:1");
    cr_assert_str_eq(available(NULL), "0");
    gpupool_device_state lost = state_of(2);
    cr_assert(lost.device == -1 && lost.availability == GPUPOOL_DEVICE_FAILED);
    HAS(lost.reason, "device 0: GPU is lost");
}

Test(available, mig_is_left_to_cuda) {
    use_machine("1.mig:1");
    available(NULL);
    cr_assert_eq(forks, 1);
}

Test(available, without_nvml_allows_for_its_own_context) {
    use_machine("devices:3,nvml:absent,capacity:16GiB,1.busy:319MiB,2.failing:1");
    cr_assert_str_eq(available(NULL), "0");
    cr_assert_eq(state_of(0).free_bytes, state_of(0).usable_bytes);
    cr_assert_eq(state_of(0).processes, -1);
    cr_assert_eq(state_of(2).availability, GPUPOOL_DEVICE_FAILED);
    assert_cuda_untouched();
    OK(gpupool_init());
    cr_assert_str_eq(available(NULL), "0");
    cr_assert_eq(gpupool_sim_get_counters(0).contexts, 0);
}

Test(available, cuda_measures_what_nvml_does_not) {
    use_machine(
        "devices:4,nvml_memory:v1,capacity:16GiB,1.busy:319MiB,2.processes:1,3.nvml_memory:ok");
    cr_assert_str_eq(available(NULL), "03");
    cr_assert(state_of(1).availability == GPUPOOL_DEVICE_LOW_MEMORY && state_of(1).processes == 0);
    cr_assert_eq(state_of(2).availability, GPUPOOL_DEVICE_BUSY);
    assert_cuda_untouched();
    OK(gpupool_init());
    available(NULL);
    cr_assert_eq(gpupool_sim_get_counters(0).contexts_made, 4, "two each, on the first two cards");
}

Test(available, the_hosts_memory_need_not_be_empty) {
    use_machine("devices:1,nvml_memory:unsupported,busy:10GiB");
    cr_assert_str_eq(available(NULL), "0");
    cr_assert_str_eq(available("60GiB"), "0");
    cr_assert_str_eq(available("90%"), "");
}

Test(available, process_records_of_either_length) {
    NEEDS_SIM();
    for (int round = 0; round < 2; round++) {
        gpupool_sim_reset();
        use_machine("devices:3,1.processes:1,2.processes:127");
        cr_assert_null(gpupool_sim_configure(round ? "nvml_record:32" : "nvml_record:24"));
        OK(cuInit(0));
        CUcontext context;
        for (int device = 0; device < 3; device++)
            OK(cuDevicePrimaryCtxRetain(&context, device));
        cr_assert(state_of(0).processes == 0 && state_of(1).processes == 1);
        cr_assert_eq(state_of(2).processes, 127);
    }
}

Test(available, an_mps_server_counts_only_with_clients) {
    use_machine("devices:3,mps:idle,1.mps:busy,2.processes:1");
    cr_assert_str_eq(available(NULL), "0");
}

Test(available, once_cuda_has_started_its_list_stands) {
    use_machine("devices:3,0.processes:1");
    OK(gpupool_set_device(1));
    setenv("CUDA_VISIBLE_DEVICES", "0", 1);
    cr_assert_str_eq(available(NULL), "12");
    cr_assert_eq(forks, 0);
    cr_assert_eq(gpupool_sim_get_counters(0).contexts_made, 1);
}

static void set_random_visibility(unsigned *seed, const gpupool_device_state *cards) {
    char list[512] = "", *end = list;
    bool by_uuid = rand_r(seed) % 2;
    for (int words = rand_r(seed) % 4; words > 0; words--) {
        static const char *const odd[] = {"-1", "9", "", " 1", "GPU-", "MIG-1", "1x", "none"};
        int card = rand_r(seed) % 4, roll = rand_r(seed) % 64;
        if (roll < 8)
            end = stpcpy(end, odd[roll]);
        else if (by_uuid != (roll < 12))
            end += sprintf(end, "%.*s", 5 + rand_r(seed) % 50, cards[card].uuid);
        else
            end += sprintf(end, "%d", card);
        end = stpcpy(end, words > 1 ? "," : "");
    }
    setenv("CUDA_VISIBLE_DEVICES", list, 1);
    setenv("CUDA_DEVICE_ORDER", rand_r(seed) % 2 ? "PCI_BUS_ID" : "FASTEST_FIRST", 1);
}

Test(available, lists_what_cuda_goes_on_to_list) {
    gpupool_device_state cards[4], before[4], after[4];
    int count, count_after;
    unsigned seed = 1;
    use_machine("devices:4");
    OK(gpupool_survey_devices(NULL, cards, 4, &count));
    for (int round = 0; round < 200; round++) {
        gpupool_sim_reset();
        use_machine(round % 3 ? "devices:4" : "devices:4,order:reversed");
        set_random_visibility(&seed, cards);
        gpupool_status status = gpupool_survey_devices(NULL, before, 4, &count);
        CUresult result = cuInit(0);
        const char *list = getenv("CUDA_VISIBLE_DEVICES");
        if (result != CUDA_SUCCESS) {
            cr_assert(result == CUDA_ERROR_NO_DEVICE ? !status && !count : status, "%s", list);
            continue;
        }
        OK(gpupool_survey_devices(NULL, after, 4, &count_after));
        cr_assert(status == GPUPOOL_OK && count == count_after, "%s", list);
        for (int i = 0; i < count; i++)
            cr_assert_str_eq(before[i].uuid, after[i].uuid, "%s", list);
    }
    cr_assert(forks > 20 && forks < 180, "both ways must be tried: %d", forks);
}
