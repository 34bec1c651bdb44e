from fieldear import Detection, Detector


class Knock(Detector):
    name = "knock"

    def detect(self, window):
        return [Detection("knock", 1.0)] if window.samples.max() > 500 else []


def test_a_knock_on_the_serial_line_reaches_mqtt(virtual_serial, run_station):
    probe = virtual_serial(rate_hz=100)
    station = run_station(probe, Knock)
    probe.play([0, 900, 0])
    assert station.subscriber.wait_for_event()["label"] == "knock"
