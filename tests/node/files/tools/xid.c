// Prints what is written to /sys/module/xid/parameters/line, as the NVIDIA driver would.
// The agent ignores lines that come from user space, so a test needs the kernel to say them.
#include <linux/module.h>

static int print_line(const char *line, const struct kernel_param *parameter)
{
	pr_err("%s", line);
	return 0;
}

static const struct kernel_param_ops operations = {.set = print_line};
module_param_cb(line, &operations, NULL, 0200);
MODULE_LICENSE("GPL");
