// The register from which firmware reads what an accelerator has computed, such as a cipher's output. It
// follows no manual.
//
// Left out: the computing. An assumed value would get the firmware past its wait, and then give it a wrong
// result in silence. So the accelerator can be set up, but a read of this register is no verdict.
#include "model.h"

static bool read(Peripheral *self, Transfer *transfer) {
    (void)transfer;
    unsupported(self, "reads a computed result");
    return true;
}

const Model computed_result = {
    .type = "computed-result",
    .size = 4,
    .read = read,
};
