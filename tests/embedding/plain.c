/* The C header alone, as C99. */
#include <hsganet/hsganet.h>
#include <stdio.h>

int main(void) {
    hsg_model* model;
    hsg_model_info info;
    if (hsg_abi_version() != HSG_ABI_VERSION || hsg_open(NULL, 1, 0, &model) != HSG_OK ||
        hsg_describe(model, &info) != HSG_OK) {
        puts(hsg_last_error());
        return 1;
    }
    printf("%s %s %s %s\n", hsg_version(), info.backend, info.preset, info.path);
    hsg_close(model);
    return 0;
}
