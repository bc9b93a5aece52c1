// An arm64 program that exits with 0.
	.global _start
_start:
	mov x0, #0
	mov x8, #93
	svc #0
