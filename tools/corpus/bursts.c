/* A valgrind tool that logs bursts of memory references in lackey's format, then ends the program.
 *
 * Lackey makes a system call for every reference, also for those that a corpus throws away. This
 * tool only counts those, which makes it about fifty times as fast.
 */

#include "pub_tool_basics.h"
#include "pub_tool_libcassert.h"
#include "pub_tool_libcbase.h"
#include "pub_tool_libcfile.h"
#include "pub_tool_libcprint.h"
#include "pub_tool_machine.h"
#include "pub_tool_options.h"
#include "pub_tool_tooliface.h"

enum { LONGEST_LINE = 64 };

static Long out, skip, burst, gap, bursts; /* the options: a descriptor, then counts */
static Long logged;                        /* of the present burst */
static HChar text[1 << 16];
static Int used;

static Bool option(const HChar *arg)
{
    return VG_INT_CLO(arg, "--out-fd", out) || VG_INT_CLO(arg, "--skip", skip) ||
           VG_INT_CLO(arg, "--burst", burst) || VG_INT_CLO(arg, "--gap", gap) ||
           VG_INT_CLO(arg, "--bursts", bursts);
}

static void flush(void)
{
    if (VG_(write)(out, text, used) != used)
        VG_(exit)(1);
    used = 0;
}

static void reference(HWord kind, Addr address, HWord size)
{
    if (skip) {
        skip--;
        return;
    }
    const HChar *form = kind == 'I' ? "%c  %08lx,%lu\n" : " %c %08lx,%lu\n";
    used += VG_(sprintf)(text + used, form, (Int)kind, address, size);
    if (used > sizeof text - LONGEST_LINE)
        flush();
    if (++logged < burst)
        return;
    logged = 0;
    skip = gap;
    if (--bursts == 0) {
        flush();
        VG_(exit)(0);
    }
}

/* The call that logs the latest reference, if that is a load which a store may make a "modify". */
static IRDirty *load;

static void note(IRSB *block, HChar kind, IRExpr *address, Int size, IRExpr *guard)
{
    IRExpr *bytes = mkIRExpr_HWord(size);
    if (kind == 'S' && !guard && load && eqIRAtom(load->args[1], address) &&
        eqIRAtom(load->args[2], bytes)) {
        load->args[0] = mkIRExpr_HWord('M');
        load = NULL;
        return;
    }
    IRDirty *call = unsafeIRDirty_0_N(0, "reference", VG_(fnptr_to_fnentry)(reference),
                                      mkIRExprVec_3(mkIRExpr_HWord(kind), address, bytes));
    if (guard)
        call->guard = guard;
    addStmtToIRSB(block, IRStmt_Dirty(call));
    load = kind == 'L' && !guard ? call : NULL;
}

static Int size_of(IRSB *block, IRExpr *data)
{
    return sizeofIRType(typeOfIRExpr(block->tyenv, data));
}

static void note_statement(IRSB *block, IRStmt *s)
{
    switch (s->tag) {
    case Ist_IMark:
        note(block, 'I', mkIRExpr_HWord(s->Ist.IMark.addr), s->Ist.IMark.len, NULL);
        break;
    case Ist_WrTmp:
        if (s->Ist.WrTmp.data->tag == Iex_Load)
            note(block, 'L', s->Ist.WrTmp.data->Iex.Load.addr, size_of(block, s->Ist.WrTmp.data), NULL);
        break;
    case Ist_Store:
        note(block, 'S', s->Ist.Store.addr, size_of(block, s->Ist.Store.data), NULL);
        break;
    case Ist_LoadG: {
        IRLoadG *g = s->Ist.LoadG.details;
        IRType widened, loaded;
        typeOfIRLoadGOp(g->cvt, &widened, &loaded);
        note(block, 'L', g->addr, sizeofIRType(loaded), g->guard);
        break;
    }
    case Ist_StoreG: {
        IRStoreG *g = s->Ist.StoreG.details;
        note(block, 'S', g->addr, size_of(block, g->data), g->guard);
        break;
    }
    case Ist_CAS: {
        IRCAS *cas = s->Ist.CAS.details;
        note(block, 'M', cas->addr, size_of(block, cas->dataLo) * (cas->dataHi ? 2 : 1), NULL);
        break;
    }
    case Ist_LLSC:
        if (s->Ist.LLSC.storedata)
            note(block, 'S', s->Ist.LLSC.addr, size_of(block, s->Ist.LLSC.storedata), NULL);
        else
            note(block, 'L', s->Ist.LLSC.addr, size_of(block, IRExpr_RdTmp(s->Ist.LLSC.result)), NULL);
        break;
    case Ist_Dirty: {
        IRDirty *d = s->Ist.Dirty.details;
        if (d->mFx != Ifx_None)
            note(block, d->mFx == Ifx_Read ? 'L' : d->mFx == Ifx_Write ? 'S' : 'M', d->mAddr, d->mSize, NULL);
        break;
    }
    case Ist_Exit:
        load = NULL;
        break;
    default:
        break;
    }
}

static IRSB *instrument(VgCallbackClosure *closure, IRSB *in, const VexGuestLayout *layout,
                        const VexGuestExtents *extents, const VexArchInfo *host, IRType guest_word,
                        IRType host_word)
{
    IRSB *block = deepCopyIRSBExceptStmts(in);
    Bool in_preamble = True;
    for (Int i = 0; i < in->stmts_used; i++) {
        in_preamble &= in->stmts[i]->tag != Ist_IMark;
        if (!in_preamble)
            note_statement(block, in->stmts[i]);
        addStmtToIRSB(block, in->stmts[i]);
    }
    return block;
}

static void nothing(void) {}

static void ended(Int status) { flush(); }

static void start(void)
{
    VG_(details_name)("bursts");
    VG_(details_description)("bursts of memory references");
    VG_(details_copyright_author)("");
    VG_(details_bug_reports_to)("");
    VG_(basic_tool_funcs)(nothing, instrument, ended);
    VG_(needs_command_line_options)(option, nothing, nothing);
}

VG_DETERMINE_INTERFACE_VERSION(start)
