"""What a web view would do. Run: python examples/signup/register.py someone@example.com"""

import sys
from datetime import UTC, datetime

from member import app
from users import transaction, user_registered

from actors import BrokerUnavailable


def register(email: str) -> None:
    with transaction() as db:
        now = datetime.now(UTC).isoformat()
        user_id = db.execute("insert into users (email, created) values (?, ?)", (email, now)).lastrowid
    try:
        app.publish(user_registered, user_id=user_id, email=email)
    except BrokerUnavailable as error:
        print(f"Registered {email}. The spare lines will find the row, since {error}.")
    else:
        print(f"Registered {email}.")


if __name__ == "__main__":
    for address in sys.argv[1:] or ["someone@example.com"]:
        register(address)
