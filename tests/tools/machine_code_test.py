import unittest

from tools.check_machine_code import faults_in

PRODUCT = "HGMMA.64x64x16.F32 R24, R8, gdesc[UR4], R24, gsb0"
WAIT = "WARPGROUP.DEPBAR.LE gsb0, 0x0"
LOAD = "LDS.128 R8, [R2]"


def faults(*instructions: str) -> list[str]:
    lines = (f"  /*{16 * number:04x}*/  {text} ;" for number, text in enumerate(instructions))
    return faults_in("Function : kernel\n" + "\n".join(lines))


class MachineCode(unittest.TestCase):
    def test_a_hint_must_start_on_an_even_register(self) -> None:
        self.assertFalse(faults("LDGSTS.E.BYPASS.128 [R3], desc[UR10][R4.64]"))
        self.assertTrue(faults("@P0 LDGSTS.E.BYPASS.128 [R3+UR4], desc[UR1][R4.64]"))

    def test_an_operand_is_free_only_after_the_wait(self) -> None:
        self.assertFalse(faults(PRODUCT, "LDS.128 R12, [R2]", WAIT, LOAD))
        self.assertTrue(faults(PRODUCT, "LDS.64 R7, [R2]", WAIT))

    def test_a_wait_may_leave_the_newest_product_in_flight(self) -> None:
        newer = PRODUCT.replace("R8", "R12")
        self.assertFalse(faults(PRODUCT, newer, WAIT.replace("0x0", "0x1"), LOAD))
        self.assertTrue(faults(newer, PRODUCT, WAIT.replace("0x0", "0x1"), LOAD))

    def test_a_product_stays_in_flight_when_its_loop_turns(self) -> None:
        self.assertFalse(faults(LOAD, PRODUCT, WAIT, "@P0 BRA 0x0"))
        self.assertTrue(faults(LOAD, WAIT, PRODUCT, "@P0 BRA 0x0", WAIT))


if __name__ == "__main__":
    unittest.main()
