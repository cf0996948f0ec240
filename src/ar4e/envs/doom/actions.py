"""The discrete actions of a scenario: no button, or one button."""

from vizdoom import Button, DoomGame

# The magnitude in each tic, close to that of the corresponding binary button.
DELTA_MAGNITUDES = {
    Button.TURN_LEFT_RIGHT_DELTA: 3.5,  # degrees
    Button.LOOK_UP_DOWN_DELTA: 2.5,
    Button.MOVE_FORWARD_BACKWARD_DELTA: 25.0,  # the engine's units of thrust
    Button.MOVE_LEFT_RIGHT_DELTA: 24.0,
    Button.MOVE_UP_DOWN_DELTA: 24.0,
}


def list_actions(game: DoomGame, has_signed_deltas: bool) -> list[tuple[str, list[float]]]:
    """Return each action's label and button vector.

    Args:
        game: A configured game, which need not be running.
        has_signed_deltas: Whether a delta button has a positive and a negative action. Otherwise
            it has the one action +1, with which runs of formats 1 to 3 were trained.
    """
    buttons = game.get_available_buttons()
    actions = [("none", [0.0] * len(buttons))]
    for button in buttons:
        values = {button.name: 1.0}
        if has_signed_deltas and (magnitude := DELTA_MAGNITUDES.get(button)):
            magnitude = min(magnitude, game.get_button_max_value(button) or magnitude)
            values = {f"{button.name} {value:+g}": value for value in (magnitude, -magnitude)}
        for label, value in values.items():
            actions.append((label, [value if other == button else 0.0 for other in buttons]))
    return actions
