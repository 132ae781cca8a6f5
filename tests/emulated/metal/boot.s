# A PC's whole firmware: from reset to long mode, with the vector state switched on, and then `start`.
# There is no interrupt table, so any fault is a triple fault, which ends the emulator.
        .set PAGE_TABLES, 0x10000
        .set ROM, 0xf0000

        .section .boot, "ax"
        .code16
real_mode:
        cli
        lgdtl %cs:(gdt_pointer - real_mode)
        mov %cr0, %eax
        or $1, %eax
        mov %eax, %cr0
        ljmpl $0x08, $protected_mode

        .code32
protected_mode:
        mov $0x10, %eax
        mov %eax, %ds
        mov %eax, %es
        mov %eax, %ss
        mov $2, %al                             # The A20 gate.
        out %al, $0x92

        movl $PAGE_TABLES + 0x1003, PAGE_TABLES # The first GiB maps to itself, in pages of 2 MiB.
        movl $PAGE_TABLES + 0x2003, PAGE_TABLES + 0x1000
        mov $0x83, %eax
        xor %ecx, %ecx
1:      mov %eax, PAGE_TABLES + 0x2000(, %ecx, 8)
        add $0x200000, %eax
        inc %ecx
        cmp $512, %ecx
        jne 1b
        mov $PAGE_TABLES, %eax
        mov %eax, %cr3

        mov $0x40620, %eax                      # OSXSAVE, OSXMMEXCPT, OSFXSR and PAE.
        mov %eax, %cr4
        mov $0xc0000080, %ecx                   # Long mode.
        rdmsr
        or $0x100, %eax
        wrmsr
        mov $0x80000023, %eax                   # Paging and the FPU, with the caches on.
        mov %eax, %cr0
        ljmp $0x18, $long_mode

        .code64
long_mode:
        xor %ecx, %ecx
        xor %edx, %edx
        mov $SAVED_STATE, %eax                  # XCR0; the linker is given it.
        xsetbv
        fninit
        mov $stack_end, %esp
        call start

        .balign 8
gdt:    .quad 0, 0x00cf9b000000ffff, 0x00cf93000000ffff, 0x00af9b000000ffff
gdt_pointer:
        .word gdt_pointer - gdt - 1
        .long gdt

        .section .reset, "ax"
        .code16
        ljmp $ROM >> 4, $0
        .balign 16

        .section .note.GNU-stack, ""
